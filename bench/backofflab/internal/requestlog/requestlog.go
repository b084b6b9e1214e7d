// Package requestlog reads a CSV log of requests, in the forms in which people export one.
//
// Where a value could mean two things, the rest of its column decides. If it cannot, the error names the line, the
// value and the flag of backofflab that settles it.
package requestlog

import (
	"fmt"
	"io"

	"github.com/retrypipe/retrypipe/bench/sim"
)

// Format says how to read a log. Each field has a flag of backofflab.
type Format struct {
	TimeColumn, LatencyColumn, StatusColumn string
	// TimeFormat is a unit for times that are numbers, or "dmy" or "mdy" for dates such as 01/02/2030.
	// It and the two that follow may be empty, and are then found from the file.
	TimeFormat  string
	LatencyUnit string
	DecimalMark string
}

// DefaultFormat has the columns time, latency_ms and status.
func DefaultFormat() Format {
	return Format{TimeColumn: "time", LatencyColumn: "latency_ms", StatusColumn: "status"}
}

func (f Format) check() error {
	_, timeHasUnit := units[f.TimeFormat]
	_, latencyHasUnit := units[f.LatencyUnit]
	switch {
	case f.TimeFormat != "" && f.TimeFormat != dayFirst && f.TimeFormat != monthFirst && !timeHasUnit:
		return fmt.Errorf("--time-format is %q; it must be s, ms, us, ns, days, dmy or mdy", f.TimeFormat)
	case f.LatencyUnit != "" && !latencyHasUnit:
		return fmt.Errorf("--latency-unit is %q; it must be s, ms, us or ns", f.LatencyUnit)
	case f.DecimalMark != "" && f.DecimalMark != "." && f.DecimalMark != ",":
		return fmt.Errorf(`--decimal-mark is %q; it must be "." or ","`, f.DecimalMark)
	}
	return nil
}

// Log is the content of a file.
type Log struct {
	// Requests are in the order of the file, with times that count from the earliest.
	Requests []sim.Request
	// Notes tell the user what was assumed.
	Notes []string
}

// Read reads a whole log.
func Read(r io.Reader, f Format) (Log, error) {
	if err := f.check(); err != nil {
		return Log{}, err
	}
	t, err := readTable(r, f)
	if err != nil {
		return Log{}, err
	}
	log := Log{Requests: make([]sim.Request, len(t.lines))}
	for _, read := range []func(*table, Format) error{log.readTimes, log.readStatuses, log.readLatencies} {
		if err := read(t, f); err != nil {
			return Log{}, err
		}
	}
	return log, nil
}

func (l *Log) note(format string, args ...any) {
	l.Notes = append(l.Notes, fmt.Sprintf(format, args...))
}
