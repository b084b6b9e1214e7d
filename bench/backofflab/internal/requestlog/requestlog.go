// Package requestlog reads a CSV log of requests, in the forms in which people export one.
//
// It does not guess. Where a value could mean two things, the error names the line, the value and the flag of
// backofflab that settles it.
package requestlog

import (
	"fmt"
	"io"

	"github.com/retrypipe/retrypipe/bench/sim"
)

// Format says how to read a log. Each field has a flag of backofflab, and may be empty if the file itself tells.
type Format struct {
	TimeColumn, LatencyColumn, StatusColumn string
	// TimeFormat is a unit for times that are numbers, or "dmy" or "mdy" for dates such as 01/02/2030.
	TimeFormat  string
	LatencyUnit string
	DecimalMark string
}

func (f Format) check() error {
	switch {
	case f.TimeFormat != "" && dateOrders[f.TimeFormat] == nil && units[f.TimeFormat] == 0:
		return fmt.Errorf("--time-format is %q; it must be s, ms, us, ns, days, dmy or mdy", f.TimeFormat)
	case f.LatencyUnit != "" && units[f.LatencyUnit] == 0:
		return fmt.Errorf("--latency-unit is %q; it must be s, ms, us or ns", f.LatencyUnit)
	case f.DecimalMark != "" && f.DecimalMark != "." && f.DecimalMark != ",":
		return fmt.Errorf(`--decimal-mark is %q; it must be "." or ","`, f.DecimalMark)
	}
	return nil
}

// Read reads a whole log. The requests are in the order of the file, with times that count from the earliest.
func Read(r io.Reader, f Format) ([]sim.Request, error) {
	if err := f.check(); err != nil {
		return nil, err
	}
	t, err := readTable(r, f)
	if err != nil {
		return nil, err
	}
	requests := make([]sim.Request, len(t.lines))
	for _, read := range []func([]sim.Request) error{t.readStatuses, t.readLatencies, t.readTimes} { // each needs the one before
		if err := read(requests); err != nil {
			return nil, err
		}
	}
	return requests, nil
}
