// Command soak runs random pipelines and stages in real time, with failures, outages,
// panics, pauses and cancellations, and checks the three promises of retrypipe:
//
//  1. A waiting item holds no worker and no goroutine.
//  2. Every item taken in comes out exactly once.
//  3. Every wait follows the injected clock. Delays here are hours, on a clock
//     that runs fast, so a wait on any other would hang.
//
// Each round has its own random settings, and gives its items to a pipeline, to Map, to Walk,
// to Submit, or to Call and CallAll. A pipeline's source must hear of each item once, and not
// before that is finished. At intervals the soak lets all rounds end, and checks that the
// heap and the goroutines are back where they began.
//
//	go run ./bench/soak -items 100000000
package main

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime"
	"sync/atomic"
	"time"
)

// roundsAtOnce keeps the processors busy, since a round spends most of its time in waits.
const roundsAtOnce = 16

func main() {
	items := flag.Int("items", 1_000_000, "how many items to send")
	seed := flag.Uint64("seed", 1, "chooses the settings and the failures")
	flag.Parse()
	slog.SetLogLoggerLevel(slog.LevelError) // Receive warns of each lost lease.
	if err := soak(os.Stdout, *items, *seed); err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

// must ends the soak if its set-up has failed.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

// session is one run of the command.
type session struct {
	seed       uint64
	rounds     uint64
	total      tally
	goroutines atomic.Int64 // how many the rounds that are running may have together
}

func soak(out io.Writer, items int, seed uint64) error {
	began, heap, s := time.Now(), liveHeap(), &session{seed: seed}
	s.goroutines.Store(int64(runtime.NumGoroutine()))
	for s.total.taken() < items {
		if err := s.runUntil(min(s.total.taken()+max(items/10, 1_000_000), items)); err != nil {
			return err
		}
		if err := cmp.Or(checkGoroutines(&s.goroutines), checkHeap(heap)); err != nil {
			return fmt.Errorf("after round %d of seed %d: %w", s.rounds, seed, err)
		}
		fmt.Fprintf(out, "%v: %d rounds, %v, heap %d KiB, %d goroutines\n",
			time.Since(began).Round(time.Second), s.rounds, s.total, liveHeap()>>10, runtime.NumGoroutine())
	}
	return nil
}

// runUntil runs rounds until the session has taken so many items, or one has found a fault.
func (s *session) runUntil(items int) (err error) {
	ended := make(chan *round)
	running, planned := 0, 0 // A round that is stopped takes fewer items than it planned.
	for {
		if left := items - s.total.taken() - planned; left > 0 && running < roundsAtOnce && err == nil {
			s.rounds++
			r := newRound(s.seed, s.rounds, left, &s.goroutines)
			running, planned = running+1, planned+len(r.places)
			go func() {
				r.run()
				ended <- r
			}()
			continue
		}
		if running == 0 {
			return err
		}
		r := <-ended
		running, planned = running-1, planned-len(r.places)
		for place, n := range r.tally() {
			s.total[place] += n
		}
		err = cmp.Or(err, r.err())
	}
}
