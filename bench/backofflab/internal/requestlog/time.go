package requestlog

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/bench/sim"
)

var errNotATime = errors.New("it must be a time in the same form as the others, such as 2030-03-05T12:00:00.250Z or 1898942400.25")

// A timeParser returns the time in a cell.
type timeParser func(cell string) (time.Time, error)

func (t *table) readTimes(requests []sim.Request) error {
	times, err := t.offsets()
	if err != nil {
		return err
	}
	if t.dialect.timeIsEnd {
		var resolution time.Duration
		if !slices.ContainsFunc(times, func(at time.Duration) bool { return at%time.Second != 0 }) {
			resolution = time.Second // or else the slower answers of each second would all seem to come first
		}
		for row := range times {
			times[row] -= requests[row].Latency.Truncate(resolution)
		}
	}
	earliest, latest := slices.Min(times), slices.Max(times)
	if time.Unix(0, int64(latest)).Sub(time.Unix(0, int64(earliest))) > 366*24*time.Hour {
		return fmt.Errorf("%s, and %s: they are more than a year apart",
			t.describe(&t.time, slices.Index(times, earliest)), t.describe(&t.time, slices.Index(times, latest)))
	}
	for row := range requests {
		requests[row].At = times[row] - earliest
	}
	return nil
}

// beginsWithDayAndMonth matches a date whose first two numbers are ordered differently in different countries.
var beginsWithDayAndMonth = regexp.MustCompile(`^\[?\d\d?[/-]\d\d?[/-]`)

// offsets returns each row's time since the first row's. That row decides whether they are dates or numbers.
func (t *table) offsets() ([]time.Duration, error) {
	first := t.time.cells[0]
	if dateOrders[t.format.TimeFormat] == nil && beginsWithDayAndMonth.MatchString(first) {
		return t.offsetsInEitherOrder()
	}
	parse := newDateParser(t.format.TimeFormat)
	if _, err := parse(first); err != nil {
		if parse, err = t.newNumberParser(); err != nil {
			return nil, err
		}
	}
	return t.parseAll(parse)
}

// offsetsInEitherOrder reads the dates with the day first, and with the month first. Both may work and agree, as in a
// log of one day.
func (t *table) offsetsInEitherOrder() ([]time.Duration, error) {
	dayFirst, dayErr := t.parseAll(newDateParser("dmy"))
	monthFirst, monthErr := t.parseAll(newDateParser("mdy"))
	switch {
	case len(dayFirst) < len(monthFirst):
		return monthFirst, monthErr
	case dayErr != nil || monthErr != nil:
		return dayFirst, dayErr
	}
	for row := range dayFirst {
		if dayFirst[row] != monthFirst[row] {
			return nil, fmt.Errorf("%s: the day or the month could come first; give --time-format dmy or mdy", t.describe(&t.time, row))
		}
	}
	return dayFirst, nil
}

// parseAll returns the offsets up to the first cell that parse refuses.
func (t *table) parseAll(parse timeParser) ([]time.Duration, error) {
	offsets := make([]time.Duration, 0, len(t.time.cells))
	first, _ := parse(t.time.cells[0]) // the loop reports the error
	for row, cell := range t.time.cells {
		at, err := parse(cell)
		if err != nil {
			return offsets, fmt.Errorf("%s: %w", t.describe(&t.time, row), err)
		}
		offsets = append(offsets, at.Sub(first))
	}
	return offsets, nil
}

// rounded matches a Unix time such as 1.71E+09, which has lost its seconds.
var rounded = regexp.MustCompile(`^\d(?:[.,]\d{1,8})?[eE]\+?(?:0?9|1\d)$`)

func (t *table) newNumberParser() (timeParser, error) {
	c := &t.time
	mark, err := t.decimalMark(c)
	if err != nil {
		return nil, err
	}
	read := func(cell string) (number, bool) {
		text, suffix := cutUnit(cell)
		n, ok := parseNumber(text, mark)
		return n, ok && suffix == ""
	}
	first, ok := read(c.cells[0])
	given, named, unix := cmp.Or(units[t.format.TimeFormat], t.dialect.timeUnit), unitInName(c.name), unixUnit(first.whole)
	unit := cmp.Or(given, named, unix)
	switch {
	case !ok:
		return nil, fmt.Errorf("%s: %w", t.describe(c, 0), errNotATime)
	case !slices.ContainsFunc(c.cells, func(cell string) bool { return !rounded.MatchString(cell) }):
		return nil, fmt.Errorf("%s: a spreadsheet has rounded the times; export them again as text", t.describe(c, 0))
	case unit == 0 || (given == 0 && unix != 0 && unix != unit):
		return nil, fmt.Errorf("%s, and its unit is not certain; give --time-format s, ms, us, ns or days", t.describe(c, 0))
	}
	return func(cell string) (time.Time, error) {
		n, ok := read(cell)
		if since, fits := n.times(unit); ok && fits {
			return time.Unix(0, int64(since)), nil
		}
		return time.Time{}, errNotATime
	}, nil
}

// unixUnit returns the one unit in which n is a Unix time from 2001 to 2096, or else 0.
func unixUnit(n int64) time.Duration {
	for unit := time.Second; unit > 0; unit, n = unit/1000, n/1000 {
		if n >= 1e9 && n < 4e9 {
			return unit
		}
	}
	return 0
}
