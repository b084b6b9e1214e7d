// Command soak runs random pipelines in real time, with failures, outages, panics,
// pauses and cancellations, and checks the three promises of retrypipe:
//
//  1. A waiting item holds no worker and no goroutine.
//  2. Every item taken in comes out exactly once.
//  3. Every wait follows the injected clock. Delays here are hours, on a clock
//     that runs fast, so a wait on any other would hang.
//
// It checks that a source hears of each item once, and not before that is finished, and
// that callers who leave at any moment get the right answers. It also checks that memory and goroutines stay flat from round to round.
//
//	go run ./bench/soak -items 100000000
package main

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"time"
)

// heapSlack is how far the live heap between rounds may rise above its start.
const heapSlack = 2 << 20

func main() {
	items := flag.Int("items", 1_000_000, "how many items to send")
	seed := flag.Uint64("seed", 1, "chooses the settings and the failures")
	flag.Parse()
	if err := soak(os.Stdout, *items, *seed); err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

func soak(out io.Writer, items int, seed uint64) error {
	began, goroutines, heap := time.Now(), runtime.NumGoroutine(), liveHeap()
	var total tally
	for number, shown := uint64(1), 0; total.taken < items; number++ {
		r := newRound(rand.New(rand.NewPCG(seed, number)), items-total.taken)
		var err error
		if number%8 == 0 {
			err = r.runCallers(&total)
		} else {
			err = r.run(goroutines, &total)
		}
		if err == nil {
			err = settled(goroutines, heap)
		}
		if err != nil {
			return fmt.Errorf("round %d of seed %d: %w", number, seed, err)
		}
		if tenth := total.taken / max(items/10, 1); tenth > shown || total.taken >= items {
			shown = tenth
			fmt.Fprintf(out, "%v: %d rounds, %+v, heap %d KiB, %d goroutines\n",
				time.Since(began).Round(time.Second), number, total, liveHeap()>>10, runtime.NumGoroutine())
		}
	}
	return nil
}

// soon returns nil once check does. The goroutines of timers that have just fired
// take a moment to go, and the runtime keeps a stopped timer, with all that its
// function refers to, until it next tidies its timers.
func soon(check func() error) (err error) {
	deadline := time.Now().Add(10 * time.Second)
	for err = check(); err != nil && time.Now().Before(deadline); err = check() {
		time.Sleep(time.Millisecond)
	}
	return err
}

// fallsTo checks that there are at most limit goroutines.
func fallsTo(limit int) error {
	return soon(func() error {
		if n := runtime.NumGoroutine(); n > limit {
			return fmt.Errorf("there are %d goroutines; the limit is %d", n, limit)
		}
		return nil
	})
}

// settled checks that a round has left nothing behind.
func settled(goroutines int, heap uint64) error {
	if err := fallsTo(goroutines); err != nil {
		return err
	}
	return soon(func() error {
		if now := liveHeap(); now > heap+heapSlack {
			return fmt.Errorf("the heap has grown from %d to %d bytes", heap, now)
		}
		return nil
	})
}

func liveHeap() uint64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return m.HeapAlloc
}
