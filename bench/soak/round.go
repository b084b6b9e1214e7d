package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/adapters/progress"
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
	goroutines *atomic.Int64 // the session's limit

	gate    stage.Gate
	breaker *stage.Breaker // for the steps that share one
	steps   []*step
	source  *source // nil unless the round acknowledges its items

	ctx    context.Context // ends when the round should stop
	stop   context.CancelFunc
	stopAt int            // the item whose call stops the round, if there are that many
	places []atomic.Int32 // by item
	faults chan error     // holds the first
}

func pick[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }

func newRound(seed, number uint64, most int, goroutines *atomic.Int64) *round {
	r := &round{
		name: fmt.Sprintf("round %d of seed %d", number, seed), number: number, rand: rand.New(rand.NewPCG(seed, number)),
		clock: fastClock{clock.New(), time.Now()}, hour: time.Hour, goroutines: goroutines, faults: make(chan error, 1),
	}
	items := min(pick(r.rand, 10, 1000, smallRound, 200_000), most)
	r.places, r.stopAt = make([]atomic.Int32, items), r.rand.IntN(2*items)
	return r
}

func (r *round) oneIn(n int) bool { return r.rand.IntN(n) == 0 }

// run runs a round of the kind that its number gives. Five of nine are pipelines.
func (r *round) run() {
	defer time.AfterFunc(5*time.Minute, func() {
		debug.SetTraceback("all")
		panic("soak: " + r.name + " does not end")
	}).Stop()
	ctx, end := progress.Show(context.Background(), pick(r.rand, nil, nil, io.Discard), 0)
	defer end()
	r.ctx, r.stop = context.WithCancel(ctx)
	defer r.stop()
	if kind := r.number % 9; kind%2 == 0 {
		r.runPipeline()
	} else {
		[]func(){r.runMap, r.runSubmit, r.runCallers, r.runWalk}[kind/2]()
	}
	r.checkEmpty()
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

// startMeddling meddles with the steps until stop is called. The round has
// ownGoroutines for that time, beside those of the steps.
func (r *round) startMeddling(ownGoroutines int) (stop func()) {
	goroutines := int64(ownGoroutines + 3)
	for _, s := range r.steps {
		goroutines += int64(s.mostGoroutines())
	}
	r.goroutines.Add(goroutines)

	// Each use of a stage wakes it, which would hide a lost wake-up. So some rounds only have outages.
	meddle := pick(r.rand, r.meddle, r.meddle, r.causeOutages)
	var over atomic.Bool
	var meddler sync.WaitGroup
	meddler.Go(func() {
		for time.Sleep(time.Millisecond); !over.Load(); time.Sleep(time.Millisecond) {
			meddle(pick(r.rand, r.steps...))
		}
	})
	return func() {
		over.Store(true)
		meddler.Wait()
		r.goroutines.Add(-goroutines)
	}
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
		if stats := s.stage.Stats(); stats.Held > stats.Pending || stats.Pending > s.stage.MaxPending() && !s.config.Dedupe {
			r.fault("the limit is %d items, and the stage has %+v", s.stage.MaxPending(), stats)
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
	case n == 62 && r.stopAt < len(r.places) && r.oneIn(10):
		r.stop()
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
	if err := checkGoroutines(r.goroutines); err != nil {
		r.fault("in a pause: %w", err)
	}
}
