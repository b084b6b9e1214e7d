package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/retrypipe/retrypipe/internal/backend"
	"github.com/retrypipe/retrypipe/stage"
)

func init() {
	suites = append(suites,
		suite{"adaptive", 48, func(h *harness) error {
			inVirtualTime(func() error { return compareLimiters(h) })
			return nil
		}},
		suite{"adaptive-varied", 48, func(h *harness) error {
			inVirtualTime(func() error { return variedBackends(h) })
			return nil
		}},
		suite{"adaptive-overhead", 49, adaptiveOverhead})
}

// A limiter contends in a stage like the others, so that all have the same retries. A peer gets a worker for each
// call that it could allow, and waits for its permit inside the call, which spends no attempt.
type limiter struct {
	name    string
	workers int // 0 means Adaptive
	// wrap, if set, puts a new limiter of the peer around call. It is told the usual latency, to choose its settings.
	wrap func(call func() error, latency time.Duration) func() error
}

var limiters = []limiter{
	{name: "retrypipe"},
	{name: "64 workers", workers: 64},
	{"failsafe-go", backend.Ceiling, limitByFailsafe},
	{"go-concurrency-limits, AIMD", backend.Ceiling, limitByAIMD},
	{"go-concurrency-limits, Vegas", backend.Ceiling, limitByVegas},
	{"Vector's rule", backend.Ceiling, limitByVector},
}

// feed keeps a stage under the limiter busy for a time, with 10 attempts, and returns how many items gave up.
func (l limiter) feed(call func() error, latency, length time.Duration) (int, error) {
	if l.wrap != nil {
		call = l.wrap(call, latency)
	}
	return backend.Feed(stage.Retry(func(_ context.Context, item int) (int, error) { return item, call() },
		stage.Config[int]{Workers: l.workers, Adaptive: l.workers == 0, Policy: stage.Policy{MaxAttempts: 10}}), length)
}

// limiterScores has the runs of one limiter.
type limiterScores struct {
	runs   []backend.Score
	gaveUp int
}

// run adds a run against b, whose phases are shortened by -scale.
func (s *limiterScores) run(h *harness, l limiter, b backend.Backend) error {
	b.Phases = slices.Clone(b.Phases)
	for i := range b.Phases {
		b.Phases[i].Until = time.Duration(float64(b.Phases[i].Until) * h.scale)
	}
	live := b.Start()
	gaveUp, err := l.feed(live.Call, b.Phases[0].Latency, b.Length())
	s.runs, s.gaveUp = append(s.runs, live.Score()), s.gaveUp+gaveUp
	return err
}

const limiterColumns = "\tgoodput: mean\tworst\trefused: mean\tworst\tlatency: worst\titems that gave up"

func (s *limiterScores) String() string {
	var mean backend.Score
	worst := backend.Score{Goodput: 1}
	for _, run := range s.runs {
		mean.Goodput += min(run.Goodput, 1) / float64(len(s.runs))
		mean.Refused += run.Refused / float64(len(s.runs))
		worst.Goodput, worst.Refused = min(worst.Goodput, run.Goodput), max(worst.Refused, run.Refused)
		worst.Slowdown = max(worst.Slowdown, run.Slowdown)
	}
	return fmt.Sprintf("\t%.0f%%\t%.0f%%\t%.1f%%\t%.1f%%\t%.2f×\t%d",
		100*mean.Goodput, 100*worst.Goodput, 100*mean.Refused, 100*worst.Refused, worst.Slowdown, s.gaveUp)
}

// poorRuns counts the runs with under 70% goodput, over 25% refused, or over 1.7 times the latency.
func (s *limiterScores) poorRuns() (n int) {
	for _, run := range s.runs {
		if run.Goodput < 0.7 || run.Refused > 0.25 || run.Slowdown > 1.7 {
			n++
		}
	}
	return n
}

// compareLimiters runs each limiter against the ten kinds of backend, with a new seed in each round.
func compareLimiters(h *harness) error {
	var details bytes.Buffer
	summary, kinds := tabwriter.NewWriter(h.out, 0, 0, 2, ' ', 0), tabwriter.NewWriter(&details, 0, 0, 2, ' ', 0)
	fmt.Fprintln(summary, "\nadaptive: ten kinds of backend, in virtual time; over all runs\n"+limiterColumns)
	fmt.Fprint(kinds, "\ngoodput / refused in the last round, in percent\n")
	ten := backend.Ten(backend.Params{})
	for _, b := range ten {
		fmt.Fprintf(kinds, "\t%s", b.Name)
	}
	for _, l := range limiters {
		if !h.only.MatchString(l.name) {
			continue
		}
		var scores limiterScores
		for round := range h.rounds {
			for _, b := range backend.Ten(backend.Params{Seed: uint64(1000 + round)}) {
				if err := scores.run(h, l, b); err != nil {
					return err
				}
			}
		}
		fmt.Fprintf(summary, "  %s%s\n", l.name, &scores)
		fmt.Fprintf(kinds, "\n  %s", l.name)
		for _, run := range scores.runs[len(scores.runs)-len(ten):] {
			fmt.Fprintf(kinds, "\t%.0f / %.0f", 100*min(run.Goodput, 1), 100*run.Refused)
		}
	}
	fmt.Fprintln(kinds)
	err := errors.Join(summary.Flush(), kinds.Flush())
	fmt.Fprint(h.out, &details)
	return err
}

// variedBackends runs retrypipe alone on sizes, latencies and seeds that its rule was not tuned on.
func variedBackends(h *harness) error {
	var kinds, random []backend.Backend
	for round := range uint64(h.rounds) {
		for _, p := range []backend.Params{{Size: 1.0 / 3, Latency: 1.0 / 3}, {Size: 1.0 / 3, Latency: 3}, {Size: 3, Latency: 3}, {Size: 1.7, Latency: 0.6}} {
			p.Seed = 2000 + round
			kinds = append(kinds, backend.Ten(p)...)
		}
		for i := range uint64(100) {
			random = append(random, backend.Random(1_000_000+100*round+i))
		}
	}

	table := tabwriter.NewWriter(h.out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nadaptive: from a third to three times the size and the latency, in virtual time\n"+limiterColumns+"\tpoor runs")
	titles := []string{"the ten kinds", "random backends"}
	for i, backends := range [][]backend.Backend{kinds, random} {
		var scores limiterScores
		for _, b := range backends {
			if err := scores.run(h, limiters[0], b); err != nil {
				return err
			}
		}
		fmt.Fprintf(table, "  %s%s\t%d of %d\n", titles[i], &scores, scores.poorRuns(), len(backends))
	}
	return table.Flush()
}

// adaptiveOverhead compares with fixed workers on calls that cost nothing.
func adaptiveOverhead(h *harness) error {
	adaptive := stagePool(func(c *stage.Config[int]) { c.Adaptive, c.Workers = true, 0 })
	adaptive.name = "retrypipe, Adaptive"
	fixed := stagePool[int]()
	fixed.name = "retrypipe, fixed workers"
	titles := []string{"no failures", "20% fail once, 10 ms"}
	for i, s := range []shape{clean, flaky} {
		s.items = h.size(s.items)
		w := workload[int]{shape: s, kind: ints}
		if err := h.compare("adaptive: calls that cost nothing, "+titles[i], itemsPerSecond, w.timed(adaptive), w.timed(fixed)); err != nil {
			return err
		}
	}
	return nil
}
