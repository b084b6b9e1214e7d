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
	"os/exec"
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

	if flags.NArg() > 0 {
		return fmt.Errorf("%q is not a flag; -run selects suites", flags.Arg(0))
	}

	slices.SortStableFunc(suites, func(a, b suite) int { return cmp.Compare(a.order, b.order) })
	var names []string
	for _, s := range suites {
		names = append(names, s.name)
	}
	chosen := slices.DeleteFunc(suites, func(s suite) bool { return !selected.MatchString(s.name) })
	switch {
	case len(chosen) == 0:
		return fmt.Errorf("-run is %q; it matches none of %q", &selected, names)
	case len(chosen) > 1 && *profile != "":
		return fmt.Errorf("-run is %q; with -cpuprofile it must match one suite", &selected)
	case len(chosen) > 1:
		return apart(chosen, args)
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
	fmt.Fprintf(h.out, "\n== %s: %s %s/%s, %d CPUs, medians of %d rounds\n",
		chosen[0].name, runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0), h.rounds)
	if err := chosen[0].run(h); err != nil {
		return fmt.Errorf("%s: %w", chosen[0].name, err)
	}
	return nil
}

// apart runs each suite in a process of its own. The runtime never forgets a
// goroutine's record, so after a storm every contender that allocates is slower.
func apart(chosen []suite, args []string) error {
	self, err := os.Executable()
	for i := 0; err == nil && i < len(chosen); i++ {
		cmd := exec.Command(self, append(slices.Clip(args), "-run", "^"+chosen[i].name+"$")...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		err = cmd.Run()
	}
	return err
}
