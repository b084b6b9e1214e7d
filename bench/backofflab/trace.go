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
		var format requestlog.Format
		path := f.String("trace", "", "a CSV file with a row for each request")
		f.StringVar(&format.TimeColumn, "time-column", "", "the column that says when a request was sent, if not time")
		f.StringVar(&format.LatencyColumn, "latency-column", "", "the column that says how long its answer took, if not latency_ms")
		f.StringVar(&format.StatusColumn, "status-column", "", "the column of HTTP statuses, if not status")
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
	requests, err := requestlog.Read(file, format)
	if err != nil {
		return model{}, err
	}
	trace, err := sim.NewTrace(requests)
	if err != nil {
		return model{}, err
	}

	var failed, permanent int
	var length time.Duration
	for _, r := range requests {
		length = max(length, r.At)
		if strategy.IsPermanent(r.Err) {
			permanent++
		} else if r.Err != nil {
			failed++
		}
	}
	n := len(requests)
	summary := fmt.Sprintf("The log has %d requests in %v. %d failed with a status that is worth a retry, and %d with one that is not.",
		n, length.Round(time.Millisecond), failed, permanent)
	m := model{
		Scenario: trace, trials: min(max(requestsPerStrategy/n, 2), 100), undeliverable: float64(permanent) / float64(n), steadyArrivals: length > 0,
		notes: slices.Concat([]string{summary}, describePeriods(trace.Periods()), []string{describeLimit(trace.Limit())}),
	}
	if limit := trace.Limit(); limit != nil {
		m.rateLimit = limit.PerSecond
	}
	return m, nil
}

func describeLimit(l *sim.Limit) string {
	const fits = "Its 429s fit a rate limit of about %v calls %s, which the simulated service enforces, with no Retry-After."
	switch {
	case l == nil:
		return "It shows no rate limit, so here extra calls do the service no harm, and fewer do not help it to recover."
	case l.Window == 0:
		return fmt.Sprintf(fits, threeDigits(l.PerSecond), fmt.Sprintf("a second and %.0f at once", l.Burst))
	}
	return fmt.Sprintf(fits, l.Burst, fmt.Sprint("in ", l.Window))
}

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
