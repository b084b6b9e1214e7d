package main

import (
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"text/tabwriter"
	"time"
)

const ms = time.Millisecond

// A contender's trial checks its own results, and returns a figure for each column.
type contender struct {
	name  string
	trial func() []float64
}

// speed has the columns that rate fills.
var speed = []string{"items/s", "ns each"}

// rate times f, which handles n items.
func rate(n int, f func()) []float64 {
	start := time.Now()
	f()
	return rateOver(n, time.Since(start))
}

func rateOver(n int, d time.Duration) []float64 {
	return []float64{float64(n) / d.Seconds(), float64(d) / float64(n)}
}

// repeated returns the contender that times a number of calls of f, each of which handles n items.
func repeated(name string, times, n int, f func()) contender {
	return contender{name, func() []float64 {
		return rate(times*n, func() {
			for range times {
				f()
			}
		})
	}}
}

// scaled returns n, multiplied by -scale.
func scaled[N int | time.Duration](n N) N { return max(N(float64(n)**scale), 1) }

// compare runs the contenders in turn, round after round, and prints their medians.
// For speed it also prints how many times as fast the first is.
func compare(title string, columns []string, contenders ...contender) {
	contenders = slices.DeleteFunc(contenders, func(c contender) bool { return !only.MatchString(c.name) })
	samples := map[[2]int][]float64{} // by contender and column
	for round := range *rounds {
		for turn := range contenders {
			i := (turn + round) % len(contenders) // No one always follows the same neighbour.
			debug.FreeOSMemory()                  // Or the last trial's garbage is released during this one.
			for column, figure := range contenders[i].trial() {
				samples[[2]int{i, column}] = append(samples[[2]int{i, column}], figure)
			}
		}
	}
	median := func(i, column int) float64 { return quantile(samples[[2]int{i, column}], 0.5) }

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s\n\t%s\t\n", title, strings.Join(columns, "\t"))
	for i, c := range contenders {
		fmt.Fprintf(table, "  %s\t", c.name)
		for column := range columns {
			fmt.Fprintf(table, "%s\t", human(median(i, column)))
		}
		if i > 0 && slices.Equal(columns, speed) {
			fmt.Fprintf(table, "%.2f×", median(0, 0)/median(i, 0))
		}
		fmt.Fprintln(table)
	}
	check(table.Flush())
}

func quantile(values []float64, q float64) float64 {
	slices.Sort(values)
	return values[int(q*float64(len(values)-1)+0.5)]
}

func human(figure float64) string {
	switch {
	case figure >= 1e6:
		return fmt.Sprintf("%.2f M", figure/1e6)
	case figure >= 100:
		return fmt.Sprintf("%.0f", figure)
	}
	return fmt.Sprintf("%.3g", figure)
}

// inVirtualTime makes a suite run in a synctest bubble, and then end the process, which it has to itself.
// Only a test can start a bubble, so it runs as one.
func inVirtualTime(suite func()) func() {
	test := testing.InternalTest{Name: "peers", F: func(t *testing.T) { synctest.Test(t, func(*testing.T) { suite() }) }}
	return func() {
		testing.Main(func(_, _ string) (bool, error) { return true, nil }, []testing.InternalTest{test}, nil, nil)
	}
}

// together runs f on n goroutines, and waits for them.
func together(n int, f func()) {
	var running sync.WaitGroup
	for range n {
		running.Go(f)
	}
	running.Wait()
}

// check ends the program at an error, since no figure can be trusted after it.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect(got, want int) {
	if got != want {
		panic(fmt.Sprintf("got %d; want %d", got, want))
	}
}
