package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/stage"
)

// smallRound is the most items of a round that has the slowest features.
const smallRound = 30_000

// round is one run of some stages with random settings. Its items are 0, 1, 2 and so on.
type round struct {
	name       string
	number     uint64
	rand       *rand.Rand // for the set-up, and then for meddle
	clock      clock.Clock
	hour       time.Duration // what lasts a third of a millisecond on that clock
	goroutines *goroutineLimit

	gate    stage.Gate
	breaker *stage.Breaker // for the steps that share one
	steps   []*step
	source  *source // nil unless the round acknowledges its items

	stopAt int            // the item whose entry stops the round, if there are that many
	seen   []atomic.Int32 // how often each item came out
	faults chan error     // holds the first
	tally
}

func pick[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }

func newRound(seed, number uint64, most int, goroutines *goroutineLimit) *round {
	r := &round{
		name: fmt.Sprintf("round %d of seed %d", number, seed), number: number, rand: rand.New(rand.NewPCG(seed, number)),
		clock: newFastClock(), hour: time.Hour, goroutines: goroutines, faults: make(chan error, 1),
	}
	items := min(pick(r.rand, 10, 1000, smallRound, 200_000), most)
	r.seen, r.stopAt = make([]atomic.Int32, items), r.rand.IntN(2*items)
	return r
}

func (r *round) oneIn(n int) bool { return r.rand.IntN(n) == 0 }

func (r *round) run() {
	defer time.AfterFunc(5*time.Minute, r.reportHang).Stop()
	switch r.number % 9 {
	case 2:
		r.runMap()
	case 4:
		r.runSubmit()
	case 6:
		r.runCallers()
	case 7:
		r.runWalk()
	default:
		r.runPipeline()
	}
}

func (r *round) reportHang() {
	_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 1) // The panic says enough if this fails.
	panic("soak: " + r.name + " does not end")
}

func (r *round) fault(format string, args ...any) {
	select {
	case r.faults <- fmt.Errorf(r.name+": "+format, args...):
	default:
	}
}

func (r *round) err() error {
	close(r.faults)
	return <-r.faults
}

// meddleDuring calls work, and meddles with the steps until it returns. The soak has
// ownGoroutines for it, beside those of the steps.
func (r *round) meddleDuring(ownGoroutines int, work func()) {
	goroutines := ownGoroutines + 2
	for _, s := range r.steps {
		goroutines += s.mostGoroutines()
	}
	r.goroutines.allow(goroutines)
	defer r.goroutines.allow(-goroutines)

	// Each use of a stage wakes it, which would hide a lost wake-up. So some rounds only have outages.
	meddle := pick(r.rand, r.meddle, r.meddle, r.causeOutages)
	var done atomic.Bool
	var meddler sync.WaitGroup
	meddler.Go(func() {
		for time.Sleep(time.Millisecond); !done.Load(); time.Sleep(time.Millisecond) {
			meddle(pick(r.rand, r.steps...))
		}
	})
	work()
	done.Store(true)
	meddler.Wait()
}

// meddle may do one thing that an operator, a service or a source could do at any time.
func (r *round) meddle(s *step) {
	key := pick(r.rand, keys[:s.keyCount]...)
	hasKey := func(status stage.Status[any]) bool { return s.keyOf(status.Input.(int)) == key }
	switch n := r.rand.IntN(200); {
	case n < 10:
		r.pauseAndCount()
	case n < 20:
		s.haveOutage()
	case n < 30:
		s.stage.SetWorkers(1 + r.rand.IntN(s.config.Workers))
	case n < 40:
		if stats := s.stage.Stats(); stats.Pending > s.stage.MaxPending() && !s.config.Dedupe {
			r.fault("%d items are pending; the limit is %d", stats.Pending, s.stage.MaxPending())
		}
	case n < 50:
		s.hurried.Store(true)
		s.stage.RetryAll()
	case n < 51:
		s.hurried.Store(true)
		s.stage.RetryWhere(hasKey)
	case n < 61 && s.mayWithdraw():
		s.stage.Cancel(key)
	case n == 61 && s.mayWithdraw():
		s.stage.CancelWhere(hasKey)
	case n >= 180 && r.source != nil:
		r.source.endLease()
	}
}

func (r *round) causeOutages(s *step) {
	if r.oneIn(20) {
		s.haveOutage()
	}
}

// pauseAndCount counts the goroutines while all the round's items wait.
func (r *round) pauseAndCount() {
	r.gate.Pause()
	defer r.gate.Resume()
	time.Sleep(time.Millisecond)
	if err := r.goroutines.check(); err != nil {
		r.fault("in a pause: %w", err)
	}
}
