package requestlog

import (
	"cmp"
	"fmt"
	"math"
	"time"
)

const maxLatency = 24 * time.Hour

// readLatencies needs the statuses to have been read.
func (l *Log) readLatencies(t *table, f Format) error {
	c := &t.latency
	numbers := newNumberReader(t, c, f)
	columnUnit := cmp.Or(units[f.LatencyUnit], unitInName(c.name))
	var assumedUnit, assumedZero bool
	for row, cell := range c.cells {
		if isMissing(cell) && l.Requests[row].Err != nil {
			if !assumedZero {
				l.note("%s. Failures with no latency are taken to be immediate.", t.describe(c, row))
			}
			assumedZero = true
			continue
		}
		text, unitText := cutUnit(cell)
		n, ok, err := numbers.read(text)
		if err != nil {
			return fmt.Errorf("%s: %w", t.describe(c, row), err)
		}
		unit, knownUnit := units[unitText]
		nanoseconds := n.float() * float64(cmp.Or(unit, columnUnit, time.Millisecond))
		if !ok || (unitText != "" && !knownUnit) || nanoseconds > float64(maxLatency) {
			return fmt.Errorf("%s; it must be a latency from 0 to 24 hours, such as 12.5", t.describe(c, row))
		}
		if unit == 0 && columnUnit == 0 && !assumedUnit {
			l.note("%s, with no unit. Latencies are read as milliseconds; --latency-unit changes that.", t.describe(c, row))
			assumedUnit = true
		}
		l.Requests[row].Latency = time.Duration(math.Round(nanoseconds))
	}
	return nil
}
