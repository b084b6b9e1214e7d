package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/bench/backofflab/internal/requestlog"
	"github.com/retrypipe/retrypipe/bench/sim"
	"github.com/retrypipe/retrypipe/strategy"
)

var traceScenario = scenario{
	name: "trace", about: "requests arrive, and the service answers, as in your log", attempts: defaultAttempts, strategies: usualStrategies,
	bind: func(f *flag.FlagSet) func() (model, error) {
		format := requestlog.DefaultFormat()
		path := f.String("trace", "", "a CSV file with a row for each request")
		f.StringVar(&format.TimeColumn, "time-column", format.TimeColumn, "the column that says when a request was sent")
		f.StringVar(&format.LatencyColumn, "latency-column", format.LatencyColumn, "the column that says how long its answer took")
		f.StringVar(&format.StatusColumn, "status-column", format.StatusColumn, "the column of HTTP statuses")
		f.StringVar(&format.TimeFormat, "time-format", "", "s, ms, us, ns or days for numbers, or dmy or mdy for dates, if the file leaves it open")
		f.StringVar(&format.LatencyUnit, "latency-unit", "", "s, ms, us or ns, if the column's name does not say")
		f.StringVar(&format.DecimalMark, "decimal-mark", "", ". or , if the file leaves it open")
		return func() (model, error) {
			m, err := loadTrace(*path, format)
			if err != nil {
				return m, fmt.Errorf("--trace %s: %w", *path, err)
			}
			return m, nil
		}
	},
}

// requestsPerStrategy sets the default number of trials. A long log needs few, as each averages over many requests.
const requestsPerStrategy = 400_000

func loadTrace(path string, format requestlog.Format) (model, error) {
	file, err := os.Open(path)
	if err != nil {
		return model{}, err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size() > requestlog.MaxBytes {
		return model{}, requestlog.ErrTooLarge
	}
	log, err := requestlog.Read(file, format)
	if err != nil {
		return model{}, err
	}
	trace, err := sim.NewTrace(log.Requests)
	if err != nil {
		return model{}, err
	}

	var failed, permanent int
	var length time.Duration
	for _, r := range log.Requests {
		length = max(length, r.At)
		if strategy.IsPermanent(r.Err) {
			permanent++
		} else if r.Err != nil {
			failed++
		}
	}
	n := len(log.Requests)
	summary := fmt.Sprintf("The log has %d requests in %v. %d failed with a status that is worth a retry, and %d with one that is not.",
		n, length.Round(time.Millisecond), failed, permanent)
	return model{
		Scenario: trace, trials: min(max(requestsPerStrategy/n, 2), 100), undeliverable: float64(permanent) / float64(n), steadyArrivals: length > 0,
		warnings: log.Notes, notes: slices.Concat([]string{summary}, describePeriods(trace.Periods()), []string{traceCaveat}),
	}, nil
}

const traceCaveat = "A log cannot tell how the service would have taken a different load. Here extra calls do it no harm, and fewer " +
	"calls do not help it to recover. Every row counts as a new request, even if it was a retry."

// describePeriods lets the user check that the log was understood.
func describePeriods(periods []sim.Period) (notes []string) {
	if len(periods) == 0 {
		return nil
	}
	worst := slices.MaxFunc(periods, func(a, b sim.Period) int { return cmp.Compare(a.Failures, b.Failures) })
	if len(periods) > 1 && worst.Failures > 0 {
		notes = append(notes, fmt.Sprintf("Of its %d periods with a steady failure rate, the one from %v to %v has the most failures: %d of %d requests.",
			len(periods), worst.From.Round(time.Millisecond), worst.To.Round(time.Millisecond), worst.Failures, worst.Failures+worst.Successes))
	}
	if periods[len(periods)-1].Successes == 0 {
		notes = append(notes, "The log ends during an outage, so the simulated service never comes back.")
	}
	return notes
}
