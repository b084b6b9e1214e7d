package requestlog

import (
	"cmp"
	"fmt"
	"regexp"
	"time"

	"github.com/retrypipe/retrypipe/bench/sim"
)

// notForwarded matches the latency that a load balancer logs when no server behind it has answered.
var notForwarded = regexp.MustCompile(`^-1(?:[.,]0+)?$`)

// readLatencies takes an answer with no latency to be immediate.
func (t *table) readLatencies(requests []sim.Request) error {
	c := &t.latency
	mark, err := t.decimalMark(c)
	if err != nil {
		return err
	}
	columnUnit := cmp.Or(units[t.format.LatencyUnit], t.dialect.latencyUnit, unitInName(c.name), unitInName(t.dialect.latency))
	for row, cell := range c.cells {
		if notForwarded.MatchString(cell) || (requests[row].Err != nil && isMissing(cell)) {
			continue
		}
		text, suffix := cutUnit(cell)
		n, ok := parseNumber(text, mark)
		unit := columnUnit
		if suffix != "" {
			unit = units[suffix]
		} else if ok && unit == 0 && n != (number{}) {
			return fmt.Errorf("%s, with no unit; give --latency-unit s, ms, us or ns", t.describe(c, row))
		}
		latency, fits := n.times(max(unit, 1))
		if !ok || (suffix != "" && unit == 0) || !fits || latency > 24*time.Hour {
			return fmt.Errorf("%s; it must be a latency from 0 to 24 hours, such as 12%s5", t.describe(c, row), mark)
		}
		requests[row].Latency = latency
	}
	return nil
}
