// Command peers times retrypipe beside other libraries and hand-written pools. It
// runs every contender on the same workloads in one process, interleaved, checks
// their results, and prints medians and ratios. A wrong result is a panic.
//
//	go run ./bench/peers [-run SUITES] [-only CONTENDERS] [-rounds N] [-scale F]
package main

import (
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
)

var suites = map[string]func(){
	"clean":           func() { race("no failures", ints(clean), 1) },
	"flaky":           func() { race("20% fail once, 10 ms", ints(flaky), 1) },
	"storm":           func() { race("all fail three times, 10 ms", ints(storm), 1) },
	"jitter":          func() { race("all fail three times, full jitter up to 20 ms", ints(jitter), 1) },
	"io":              func() { race("2 ms calls, 10% fail once, 100 ms", ints(slowIO), 1) },
	"channels":        channels,
	"keyed":           keyed,
	"wide":            wide,
	"memory":          memory,
	"lateness":        lateness,
	"priority":        priority,
	"batches":         batches,
	"map":             mapSlices,
	"call":            sharedCalls,
	"do":              singleCalls,
	"steps":           steps,
	"acks":            acks,
	"outage":          inVirtualTime(outages),
	"adaptive":        inVirtualTime(tenServices),
	"adaptive-varied": inVirtualTime(randomServices),
	"outbox":          inFiles,
	"postgres":        inPostgres,
	"kafka-clean":     kafkaClean,
	"kafka-flaky":     kafkaFlaky,
	"kafka-members":   kafkaMembers,
}

var (
	selected, only regexp.Regexp
	rounds         = flag.Int("rounds", 5, "trials for each contender")
	scale          = flag.Float64("scale", 1, "multiply the size of each workload by this")
)

func main() {
	log.SetFlags(0)
	flag.TextVar(&selected, "run", regexp.MustCompile(""), "run only the suites that match this `regexp`")
	flag.TextVar(&only, "only", regexp.MustCompile(""), "run only the contenders that match this `regexp`")
	flag.Parse()
	names := slices.Sorted(maps.Keys(suites))
	chosen := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !selected.MatchString(name) })
	switch {
	case *rounds < 1 || !(*scale > 0 && *scale <= 100):
		log.Fatalf("peers: -rounds is %d and -scale is %v; the first must be 1 or more, the second above 0 and at most 100", *rounds, *scale)
	case flag.NArg() > 0:
		log.Fatalf("peers: %q is not a flag; -run selects suites", flag.Arg(0))
	case len(chosen) == 0:
		log.Fatalf("peers: -run is %q; it matches none of %q", &selected, names)
	case len(chosen) == 1:
		fmt.Printf("\n== %s: %s %s/%s, %d CPUs, medians of %d rounds\n",
			chosen[0], runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0), *rounds)
		suites[chosen[0]]()
		return
	}
	// Each suite gets a process of its own. The runtime never forgets a goroutine's
	// record, so after a storm every contender that allocates is slower.
	for _, name := range chosen {
		cmd := exec.Command(must(os.Executable()), slices.Concat(os.Args[1:], []string{"-run", "^" + name + "$"})...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			log.Fatalf("peers: %s: %v", name, err)
		}
	}
}
