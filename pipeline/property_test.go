package pipeline_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/retrypipe/retrypipe/internal/seeded"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

type pieces = pipeline.Stream[piece]

// builder draws a pipeline, and has its steps report to a model.
type builder struct {
	*model
	t      *rapid.T
	stop   chan struct{}
	splits int // left to draw; they multiply the number of values
}

func draw[T any](b *builder, label string, from ...T) T {
	return rapid.SampledFrom(from).Draw(b.t, label)
}

// sometimes returns a test that picks no pieces, a few or many.
func (b *builder) sometimes(label string) func(piece) bool {
	every, offset := draw(b, label, 1<<30, 3, 50), rapid.IntRange(1, 2).Draw(b.t, "offset")
	return func(p piece) bool { return p.serial%every == offset }
}

// queue is a source that leases its values. Once it is empty, its Receive is a long poll.
func (b *builder) queue(items int) pieces {
	takes, fail := draw(b, "queue takes", 0, time.Millisecond), b.failsOnce("Done fails")
	var failing sync.Mutex
	q := pipeline.Queue[piece]{
		MaxBatch: draw(b, "max batch", 0, 3), MaxPending: draw(b, "max pending", 0, 1, 20), Lease: draw(b, "lease", 0, time.Hour),
		Receive: func(ctx context.Context, n int) (values []piece, _ error) {
			if items == 0 {
				return nil, waitForEnd(ctx)
			}
			time.Sleep(takes)
			for ; items > 0 && len(values) < n; items-- {
				values = append(values, b.track(b.newPiece(), nil, 0))
			}
			return values, nil
		},
		Done: func(_ context.Context, values []piece) error {
			b.answer(values, true)
			time.Sleep(takes)
			failing.Lock()
			defer failing.Unlock()
			return strategy.Permanent(fail())
		},
		Return: func(_ context.Context, values []piece) error {
			b.answer(values, false)
			return nil
		},
	}
	if q.Lease > 0 {
		q.Extend = func(context.Context, []piece) error { return nil }
	}
	return pipeline.Receive(q)
}

func (b *builder) source() pieces {
	items, staysOpen := draw(b, "items", 7, 0, 60, 400), draw(b, "stays open", false, true)
	if draw(b, "queue", false, false, true) {
		return b.queue(items)
	}
	err := draw(b, "source error", nil, nil, nil, nil, nil, errOther)
	return pipeline.Generate(func(ctx context.Context, yield func(piece) bool) error {
		for i := 0; i < items && yield(b.newPiece()); i++ {
			time.Sleep(time.Duration(i%30/29) * time.Millisecond)
		}
		if staysOpen && err == nil {
			return waitForEnd(ctx)
		}
		return err
	})
}

func (b *builder) stage(c stage.Config[piece]) *stage.Stage[piece, piece] {
	retried, refused, panics := b.sometimes("retried"), b.sometimes("refused"), b.sometimes("panics")
	takes := draw(b, "takes", 0, time.Millisecond, 2*time.Millisecond)
	c.Workers, c.MaxPending, c.Grace = draw(b, "workers", 1, 8), draw(b, "max pending", 0, 2, 40), draw(b, "grace", 0, takes)
	c.Ordered, c.Policy.Backoff = !c.Dedupe && draw(b, "ordered", false, true), strategy.Fixed(5*time.Millisecond)
	began := time.Now()
	if urgent := b.sometimes("urgent"); draw(b, "priority", false, true) {
		c.Priority = func(p piece) int { return oneUnless(!urgent(p)) }
	}
	if draw(b, "not before", false, false, true) {
		c.NotBefore = func(p piece) time.Time { return began.Add(time.Duration(p.serial%9) * time.Millisecond) }
	}
	if expires := draw(b, "deadline", 0, 0, 0, 4*time.Millisecond); expires > 0 {
		c.Deadline = func(piece) time.Time { return time.Now().Add(expires) }
	}
	polled := b.sometimes("polled")
	if draw(b, "batches", false, false, true) {
		return stage.RetryBatch(func(_ context.Context, batch []piece) ([]piece, error) {
			b.call(takes, batch...)
			return slices.Clone(batch), nil
		}, stage.Batching[piece]{Size: 2, Linger: takes}, c)
	}
	return stage.Retry(func(ctx context.Context, p piece) (piece, error) {
		b.call(takes, p)
		switch {
		case polled(p) && time.Since(began) < 12*time.Millisecond:
			return p, strategy.Again(3 * time.Millisecond)
		case retried(p) && stage.AttemptNumber(ctx) == 1:
			return p, errOther
		case refused(p):
			return p, errBad
		case panics(p):
			panic("bug")
		}
		return p, nil
	}, c)
}

func (b *builder) steps(s pieces, most int) pieces {
	for range rapid.IntRange(1, most).Draw(b.t, "steps") {
		s = b.step(s)
	}
	return s
}

func (b *builder) step(s pieces) pieces {
	kind := draw(b, "step", "Then", "Ack", "Commit", "MaxWeight", "ThenOr", "Dedupe", "Chunk", "Filter", "Parse", "Fork", "Merge", "DeadLetters")
	if kind == "Parse" || kind == "Fork" {
		b.splits--
		if b.splits < 0 {
			return s
		}
	}
	switch kind {
	case "Then":
		return pipeline.Then(s, b.stage(stage.Config[piece]{}))
	case "ThenOr":
		return pipeline.ThenOr(s, b.stage(stage.Config[piece]{}), b.stage(stage.Config[piece]{}))
	case "Dedupe":
		key := func(p piece) string { return strconv.Itoa(p.serial % 5) }
		return pipeline.Then(pipeline.Map(s, b.mayVanish), b.stage(stage.Config[piece]{Key: key, Dedupe: true}))
	case "Ack":
		return b.ack(s)
	case "Commit":
		return b.commit(s)
	case "MaxWeight":
		return s.MaxWeight(draw(b, "limit", 100, 3, 0), func(p piece) int { return p.serial % 5 })
	case "Chunk":
		return pipeline.Map(pipeline.Chunk(s, pipeline.Chunking{Size: 3, Linger: time.Millisecond}), b.join)
	case "Filter":
		skipped := b.sometimes("skipped")
		return pipeline.Filter(s, func(p piece) bool { return len(b.split(p, oneUnless(skipped(p)))) > 0 })
	case "Parse":
		refused := b.sometimes("refused")
		return pipeline.Parse(s, func(p piece) ([]piece, error) {
			if refused(p) {
				return nil, errBad
			}
			return b.split(p, p.serial%4), nil
		})
	case "Fork":
		branch := func(s pieces) pieces { return b.steps(s, 2) }
		return pipeline.Fork(pipeline.Map(s, func(p piece) piece { return b.split(p, 2)[0] }), branch, branch)
	case "Merge":
		return pipeline.Merge(s, b.source().Until(b.stop))
	}
	return b.deadLetters(s)
}

func oneUnless(condition bool) int {
	if condition {
		return 0
	}
	return 1
}

// failsOnce returns a function whose nth call fails, if any does.
func (b *builder) failsOnce(label string) func() error {
	left := draw(b, label, -1, -1, -1, -1, -1, -1, 1, 20)
	return func() error {
		left--
		if left == 0 {
			return errOther
		}
		return nil
	}
}

func (b *builder) ack(s pieces) pieces {
	fail, takes := b.failsOnce("Done fails"), draw(b, "Done takes", 0, time.Millisecond)
	lease := draw(b, "lease", 0, 0, 3*time.Millisecond, 15*time.Millisecond)
	acks := pipeline.Acks[piece]{
		Done: func(_ context.Context, values []piece) error {
			b.answer(values, true)
			time.Sleep(takes)
			return fail()
		},
		Return: func(_ context.Context, values []piece) error {
			b.answer(values, false)
			return nil
		},
	}
	if lease > 0 {
		acks.Context = b.lease
	}
	return pipeline.Map(s, func(p piece) piece { return b.track(p, nil, lease) }).Ack(acks)
}

func (b *builder) commit(s pieces) pieces {
	fail, sequences := b.failsOnce("Save fails"), b.newSequences(draw(b, "partitions", 1, 3))
	partition := func(p piece) int { return p.serial % len(sequences) }
	return pipeline.Map(s, func(p piece) piece { return b.track(p, sequences[partition(p)], 0) }).Commit(pipeline.Commits[piece]{
		Save: func(_ context.Context, p piece) error {
			b.save(p, sequences[partition(p)])
			return fail()
		},
		Partition: func(p piece) string { return strconv.Itoa(partition(p)) },
		Every:     draw(b, "every", 0, time.Millisecond),
	})
}

func (b *builder) deadLetters(s pieces) pieces {
	fail := b.failsOnce("DeadLetters fails")
	if takes := draw(b, "letters take", 0, 0, time.Millisecond); takes > 0 {
		return s.DeadLetterBatches(func(_ context.Context, failures []pipeline.Failure) error {
			var items []piece
			for _, f := range failures {
				b.checkOrigins(f)
				items = append(items, f.Item.(piece))
			}
			b.call(takes, items...)
			err := fail()
			for i := 0; err == nil && i < len(items); i++ {
				b.split(items[i], 0)
			}
			return err
		})
	}
	return s.DeadLetters(func(_ context.Context, f pipeline.Failure) error {
		b.checkOrigins(f)
		return b.accept(f.Item.(piece), 0, fail())
	})
}

func TestRandomPipelinesAccountForEveryValue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			b := &builder{model: newModel(), t: t, stop: make(chan struct{}), splits: 2}
			s := b.source().Until(b.stop)
			if draw(b, "acknowledged", true, true, false) {
				s = b.ack(s)
			}
			s = b.steps(s, 6)
			if draw(b, "dead letters", true, true, true, false) {
				s = b.deadLetters(s)
			}

			const idle = 24 * time.Hour
			ctx, cancel := context.WithTimeout(context.Background(), draw(b, "cancel", 2*idle, 2*idle, time.Millisecond, 20*time.Millisecond))
			defer cancel()
			defer time.AfterFunc(draw(b, "until", idle+1, idle+1, 5*time.Millisecond), func() { close(b.stop) }).Stop()
			defer time.AfterFunc(idle, b.checkIdle).Stop()

			fail, takes := b.failsOnce("sink fails"), draw(b, "sink takes", 0, time.Millisecond)
			err := s.ForEach(ctx, func(_ context.Context, p piece) error { return b.accept(p, takes, fail()) })
			var unfinished []pipeline.Failure
			if err != nil {
				stop, ok := errors.AsType[*pipeline.Error](err)
				require.True(t, ok, "got %v", err)
				unfinished = stop.Unfinished
			}
			b.checkEnd(unfinished)
			require.Empty(t, b.faults)
		})
	})
}
