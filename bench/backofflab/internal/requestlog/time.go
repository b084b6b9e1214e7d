package requestlog

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// The values of Format.TimeFormat that are not units.
const (
	dayFirst   = "dmy"
	monthFirst = "mdy"
)

const maxSpan = 366 * 24 * time.Hour

func (l *Log) readTimes(t *table, f Format) error {
	r := newTimeReader(t, f, f.TimeFormat == monthFirst)
	offsets, err := r.readAll()
	if r.dates.orderMatters && f.TimeFormat != dayFirst && f.TimeFormat != monthFirst {
		offsets, err = chooseDateOrder(r, offsets, err, newTimeReader(t, f, true))
	}
	if err != nil {
		return err
	}
	if r.smallNumberRow >= 0 {
		l.note("%s, which is too small for a Unix time. Such times are read as seconds; --time-format changes that.", t.describe(&t.time, r.smallNumberRow))
	}
	for row, offset := range offsets {
		l.Requests[row].At = offset
	}
	return nil
}

// chooseDateOrder reads the column again with the month first, and keeps the reading that works. Only the
// differences between the times matter, so both may work and agree, as in a log of one day.
func chooseDateOrder(first *timeReader, offsets []time.Duration, err error, second *timeReader) ([]time.Duration, error) {
	otherOffsets, otherErr := second.readAll()
	switch {
	case err != nil && (otherErr == nil || second.row > first.row):
		return otherOffsets, otherErr
	case err != nil || otherErr != nil:
		return offsets, err
	}
	for row := range offsets {
		if offsets[row]-offsets[0] != otherOffsets[row]-otherOffsets[0] {
			t := first.table
			return nil, fmt.Errorf("%s: the day or the month could come first; say which with --time-format dmy or mdy", t.describe(&t.time, row))
		}
	}
	return offsets, nil
}

// timeReader reads the column of times once.
type timeReader struct {
	table   *table
	numbers numberReader
	dates   dateReader
	unit    time.Duration // of the times that are numbers; 0 means that their size decides

	row            int // being read
	smallNumberRow int // the first whose number had to be taken as seconds, or -1
}

func newTimeReader(t *table, f Format, monthComesFirst bool) *timeReader {
	return &timeReader{
		table: t, numbers: newNumberReader(t, &t.time, f), dates: newDateReader(monthComesFirst),
		unit: cmp.Or(units[f.TimeFormat], unitInName(t.time.name)), smallNumberRow: -1,
	}
}

// readAll returns each row's time since the earliest.
func (r *timeReader) readAll() ([]time.Duration, error) {
	t, c := r.table, &r.table.time
	if isRoundedBySpreadsheet(c.cells) {
		return nil, fmt.Errorf("%s: a spreadsheet has rounded the times; export them again as text", t.describe(c, 0))
	}
	offsets := make([]time.Duration, len(c.cells))
	var first time.Time
	var firstZone string
	for row, cell := range c.cells {
		r.row = row
		at, zone, err := r.read(cell)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", t.describe(c, row), err)
		}
		if row == 0 {
			first, firstZone = at, zone
		}
		offsets[row] = at.Sub(first)
		if zone != firstZone {
			return nil, fmt.Errorf("%s, with %s, but line %d has %s; give all the times in one form", t.describe(c, row), zone, t.lines[0], firstZone)
		}
	}
	earliest, latest := slices.Min(offsets), slices.Max(offsets)
	if err := r.checkSpan(first.Add(earliest), first.Add(latest), firstZone); err != nil {
		return nil, fmt.Errorf("%s, and %s: %w", t.describe(c, slices.Index(offsets, earliest)), t.describe(c, slices.Index(offsets, latest)), err)
	}
	for row := range offsets {
		offsets[row] -= earliest
	}
	return offsets, nil
}

func (r *timeReader) checkSpan(earliest, latest time.Time, zone string) error {
	const year2000, year2100 = 36526, 73051 // in a spreadsheet's count of days
	switch span := latest.Sub(earliest); {
	case span > maxSpan:
		return errors.New("they are more than a year apart")
	case zone == noDate && span > 12*time.Hour:
		return errors.New("the log may pass midnight; add the dates")
	case r.smallNumberRow >= 0 && earliest.Unix() >= year2000 && latest.Unix() < year2100:
		return errors.New("these could be seconds or a spreadsheet's days; say which with --time-format s or days")
	}
	return nil
}

// isRoundedBySpreadsheet reports whether all the cells are like 1.71E+09, which has lost the seconds.
func isRoundedBySpreadsheet(cells []string) bool {
	const shortestExact = len("1.700000001")
	return !slices.ContainsFunc(cells, func(cell string) bool {
		mantissa, exponent, found := strings.Cut(strings.ToLower(cell), "e+")
		return !found || len(mantissa) >= shortestExact || len(exponent) != 2 || exponent < "09"
	})
}

var errNotATime = errors.New("it must be a time, such as 2030-03-05T12:00:00.250Z or 1898942400.25")

// read returns a cell's time, and says what is known of its zone.
func (r *timeReader) read(cell string) (at time.Time, zone string, err error) {
	text, unitText := cutUnit(cell)
	n, isNumber, err := r.numbers.read(text)
	if err != nil {
		return at, "", err
	}
	if !isNumber || unitText != "" || looksLikeCompactDate(text) {
		return r.dates.read(cell)
	}
	unit := r.unit
	if unit == 0 {
		unit = r.unitBySize(n.whole)
	}
	if n.whole >= math.MaxInt64/int64(unit) {
		return at, "", errNotATime
	}
	return time.Unix(0, n.whole*int64(unit)+int64(math.Round(n.fraction*float64(unit)))), knownZone, nil
}

// looksLikeCompactDate matches 20300305120000. As a Unix time in milliseconds, that would be 600 years away.
func looksLikeCompactDate(text string) bool {
	whole, _, _ := strings.Cut(text, ".")
	return len(whole) == 14 && strings.HasPrefix(whole, "20")
}

// unitBySize returns the one unit in which n is a Unix time after 1973.
func (r *timeReader) unitBySize(n int64) time.Duration {
	switch {
	case n >= 1e17:
		return time.Nanosecond
	case n >= 1e14:
		return time.Microsecond
	case n >= 1e11:
		return time.Millisecond
	case n < 1e8 && r.smallNumberRow < 0:
		r.smallNumberRow = r.row
	}
	return time.Second
}
