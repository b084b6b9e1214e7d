package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

// tally counts what became of the items.
type tally struct{ taken, delivered, dead, unfinished, skipped int }

// round is one run of a random pipeline.
type round struct {
	rand   *rand.Rand
	clock  fastClock
	gate   stage.Gate
	steps  []*step
	seen   []atomic.Int32 // how often each item came out
	faults chan error     // holds the first
	source *source        // nil unless the round acknowledges its items

	stopAt int // the item whose entry stops the pipeline, if there are that many
}

var errSink = errors.New("the sink failed")

func pick[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }

func newRound(random *rand.Rand, most int) *round {
	items := min(pick(random, 10, 1000, 30_000, 200_000), most)
	r := &round{rand: random, clock: newFastClock(), seen: make([]atomic.Int32, items), faults: make(chan error, 1)}
	r.stopAt = random.IntN(2 * items)
	for range 1 + random.IntN(3) {
		r.steps = append(r.steps, newStep(r))
	}
	if random.IntN(2) == 0 {
		r.source = newSource(r)
	}
	return r
}

func (r *round) fault(format string, args ...any) {
	select {
	case r.faults <- fmt.Errorf(format, args...):
	default:
	}
}

func (r *round) run(goroutines int, total *tally) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer time.AfterFunc(2*time.Minute, reportHang).Stop()
	var sinkFails atomic.Bool
	until := make(chan struct{})
	stop := pick(r.rand, func() { cancel() }, func() { sinkFails.Store(true) }, func() { close(until) })

	var t tally
	stream := pipeline.From(func(yield func(int) bool) {
		for item := range r.seen {
			t.taken++
			if item == r.stopAt {
				stop()
			}
			if !yield(item) {
				return
			}
		}
	})
	if r.source != nil {
		stream = r.source.track(stream)
	}
	for _, s := range r.steps {
		stream = r.reshape(s.after(stream))
	}

	var meddler sync.WaitGroup
	done := make(chan struct{})
	meddler.Go(func() { r.meddle(done, goroutines) })
	err := stream.Until(until).DeadLetters(func(_ context.Context, f pipeline.Failure) error {
		t.dead++
		r.seen[f.Item.(int)].Add(1)
		return nil
	}).ForEach(ctx, func(_ context.Context, item int) error {
		if sinkFails.Load() {
			return errSink
		}
		t.delivered++
		r.seen[item].Add(1)
		return nil
	})
	close(done)
	meddler.Wait()
	return r.audit(err, t, total)
}

// reshape may add a step that passes each item on once.
func (r *round) reshape(stream pipeline.Stream[int]) pipeline.Stream[int] {
	half := func(rest int) func(pipeline.Stream[int]) pipeline.Stream[int] {
		return func(s pipeline.Stream[int]) pipeline.Stream[int] {
			return pipeline.Filter(s, func(item int) bool { return item%2 == rest })
		}
	}
	switch r.rand.IntN(8) {
	case 0, 1:
		return pipeline.FlatMap(pipeline.Chunk(stream, pipeline.Chunking{Size: 50, Linger: time.Hour, Clock: r.clock}), slices.Clone)
	case 2:
		return pipeline.Fork(stream, half(0), half(1))
	case 3:
		return pipeline.Parse(stream, func(item int) ([]int, error) {
			if item%1000 == 7 {
				return nil, errFlaky
			}
			return []int{item}, nil
		})
	}
	return stream
}

func reportHang() {
	_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 1) // The panic says enough if this fails.
	panic("soak: a round does not end")
}

// meddle pauses, hurries and withdraws at random, and counts the goroutines.
func (r *round) meddle(done <-chan struct{}, goroutines int) {
	for _, s := range r.steps {
		goroutines += s.config.Workers + 16 // its own two, and a few of the pipeline and the soak
	}
	for {
		select {
		case <-done:
			return
		case <-time.After(time.Millisecond):
		}
		switch s := pick(r.rand, r.steps...); r.rand.IntN(20) {
		case 0:
			r.gate.Pause()
			time.Sleep(time.Millisecond)
			if err := fallsTo(goroutines); err != nil {
				r.fault("in a pause: %w", err)
			}
			r.gate.Resume()
		case 1:
			s.hurried.Store(true)
			s.stage.RetryAll()
		case 2:
			if s.config.Journal != nil { // Only a journal hears which items were withdrawn.
				s.stage.Cancel(pick(r.rand, s.keys...))
			}
		case 4:
			s.down.Store(true)
			time.Sleep(2 * time.Millisecond)
			s.down.Store(false)
		case 5:
			s.stage.SetWorkers(1 + r.rand.IntN(s.config.Workers))
		case 3:
			if stats := s.stage.Stats(); stats.Pending > s.stage.MaxPending() {
				r.fault("%d items are pending; the limit is %d", stats.Pending, s.stage.MaxPending())
			}
		}
	}
}

// audit checks that each item that was taken in came out once.
func (r *round) audit(err error, t tally, total *tally) error {
	if stop, ok := errors.AsType[*pipeline.Error](err); ok && (errors.Is(err, errSink) || errors.Is(err, context.Canceled)) {
		t.unfinished = len(stop.Unfinished)
		for _, f := range stop.Unfinished {
			r.seen[f.Item.(int)].Add(1)
			if r.source != nil {
				r.source.checkUnfinished(f.Item.(int))
			}
		}
	} else if err != nil {
		return err
	}

	superseded, missing := 0, 0
	for _, s := range r.steps {
		superseded += int(s.stage.Stats().Outcomes[hooks.Superseded])
	}
	for item := range t.taken {
		switch n := r.seen[item].Load(); {
		case n == 0:
			missing++
		case n > 1:
			r.fault("item %d came out %d times", item, n)
		}
	}
	if missing != superseded {
		r.fault("%d items did not come out, and %d were superseded", missing, superseded)
	}

	if r.source != nil {
		r.source.audit(t.taken)
	}

	total.taken += t.taken
	total.delivered += t.delivered
	total.dead += t.dead
	total.unfinished += t.unfinished
	total.skipped += t.taken - t.delivered - t.dead - t.unfinished
	close(r.faults)
	return <-r.faults
}
