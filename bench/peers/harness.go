package main

import (
	"flag"
	"fmt"
	"io"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"text/tabwriter"
	"time"
)

// harness runs comparisons and prints them.
type harness struct {
	out    io.Writer
	only   regexp.Regexp
	rounds int
	scale  float64
}

// A contender's trial checks its own results, and returns a figure for each metric.
type contender struct {
	name  string
	trial func() ([]float64, error)
}

type metric struct {
	unit         string
	moreIsBetter bool
}

var (
	itemsPerSecond = []metric{{"items/s", true}}
	costPerCall    = []metric{{"ns", false}, {"allocations", false}}
)

// size returns n, scaled by -scale.
func (h *harness) size(n int) int { return max(int(float64(n)*h.scale), 1) }

// compare runs the contenders in turn, round after round, and prints their
// medians. The first is retrypipe, and each ratio is its lead over that row.
func (h *harness) compare(title string, metrics []metric, contenders ...contender) error {
	contenders = slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool { return !h.only.MatchString(c.name) })
	samples := make([][][]float64, len(contenders)) // by contender, metric and round
	for i := range samples {
		samples[i] = make([][]float64, len(metrics))
	}
	for round := range h.rounds {
		for turn := range contenders {
			i := (turn + round) % len(contenders) // No one always follows the same neighbour.
			debug.FreeOSMemory()                  // Or the last trial's garbage is released during this one.
			figures, err := contenders[i].trial()
			if err != nil {
				return fmt.Errorf("%s: %w", contenders[i].name, err)
			}
			for m, figure := range figures {
				samples[i][m] = append(samples[i][m], figure)
			}
		}
	}

	fmt.Fprintf(h.out, "\n%s\n", title)
	table := tabwriter.NewWriter(h.out, 0, 0, 2, ' ', 0)
	for i, c := range contenders {
		fmt.Fprintf(table, "  %s", c.name)
		for m, metric := range metrics {
			figure := quantile(samples[i][m], 0.5)
			fmt.Fprintf(table, "\t%s %s\t", human(figure), metric.unit)
			if i > 0 {
				fmt.Fprint(table, metric.lead(quantile(samples[0][m], 0.5), figure))
			}
		}
		fmt.Fprintln(table)
	}
	return table.Flush()
}

func (m metric) lead(ours, theirs float64) string {
	if !m.moreIsBetter {
		ours, theirs = theirs, ours
	}
	if theirs <= 0 {
		return ""
	}
	return fmt.Sprintf("%.2f×", ours/theirs)
}

func quantile(values []float64, q float64) float64 {
	slices.Sort(values)
	return values[int(q*float64(len(values)-1)+0.5)]
}

func human(figure float64) string {
	switch {
	case figure >= 1e6:
		return fmt.Sprintf("%.2f M", figure/1e6)
	case figure >= 1e4:
		return fmt.Sprintf("%.1f k", figure/1e3)
	case figure >= 100:
		return fmt.Sprintf("%.0f", figure)
	}
	return strconv.FormatFloat(figure, 'g', 3, 64)
}

// rate times f, which handles n items, for itemsPerSecond.
func rate(n int, f func() error) ([]float64, error) {
	start := time.Now()
	err := f()
	return []float64{float64(n) / time.Since(start).Seconds()}, err
}

// cost times f, which makes n calls, for costPerCall.
func cost(n int, f func() error) ([]float64, error) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	start := time.Now()
	err := f()
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)
	allocations := (after.Mallocs - before.Mallocs) * 100 / uint64(n) // in hundredths, to drop the runtime's own few
	return []float64{float64(elapsed.Nanoseconds()) / float64(n), float64(allocations) / 100}, err
}

// inVirtualTime runs f in a synctest bubble, and then ends the process, which each suite has to itself.
// Only a test can start a bubble, so f runs as one.
func inVirtualTime(f func() error) {
	_ = flag.CommandLine.Parse(nil) // The testing package must not read our flags.
	test := testing.InternalTest{Name: "peers", F: func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			if err := f(); err != nil {
				t.Fatal(err)
			}
		})
	}}
	testing.Main(func(_, _ string) (bool, error) { return true, nil }, []testing.InternalTest{test}, nil, nil)
}
