// Command peers times retrypipe beside other libraries and hand-written pools. It
// runs every contender on the same workloads in one process, interleaved, checks
// their results, and prints medians and ratios.
//
//	go run ./bench/peers [-run SUITES] [-only CONTENDERS] [-rounds N] [-scale F]
package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
)

// A suite is one or more comparisons that -run selects together.
type suite struct {
	name  string
	order int // where it stands in the output
	run   func(*harness) error
}

// suites is filled by the init function of each suite's file.
var suites []suite

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "peers:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	h := &harness{out: os.Stdout}
	var selected regexp.Regexp
	flags := flag.NewFlagSet("peers", flag.ExitOnError)
	flags.TextVar(&selected, "run", regexp.MustCompile(""), "run only the suites that match this `regexp`")
	flags.TextVar(&h.only, "only", regexp.MustCompile(""), "run only the contenders that match this `regexp`")
	flags.IntVar(&h.rounds, "rounds", 5, "trials for each contender")
	flags.Float64Var(&h.scale, "scale", 1, "multiply the size of each workload by this")
	profile := flags.String("cpuprofile", "", "write a CPU profile to this `file`")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if h.rounds < 1 || !(h.scale > 0 && h.scale <= 100) {
		return fmt.Errorf("-rounds is %d and -scale is %v; the first must be 1 or more, the second above 0 and at most 100", h.rounds, h.scale)
	}

	slices.SortStableFunc(suites, func(a, b suite) int { return cmp.Compare(a.order, b.order) })
	var names []string
	for _, s := range suites {
		names = append(names, s.name)
	}
	if !slices.ContainsFunc(names, selected.MatchString) {
		return fmt.Errorf("-run is %q; it matches none of %q", &selected, names)
	}

	if *profile != "" {
		f, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	fmt.Fprintf(h.out, "%s %s/%s, %d CPUs, medians of %d rounds\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0), h.rounds)
	for _, s := range suites {
		if selected.MatchString(s.name) {
			if err := s.run(h); err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
		}
	}
	return nil
}
