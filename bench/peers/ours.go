package main

import (
	"context"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// newStage returns a stage for w. Each of settings changes its Config.
func newStage[T comparable](w *workload[T], settings ...func(*stage.Config[T])) *stage.Stage[T, T] {
	c := stage.Config[T]{Workers: w.workers, MaxPending: w.held}
	c.Policy = stage.Policy{MaxAttempts: maxAttempts, Backoff: strategy.Fixed(w.delay).Spread(w.spread)}
	if w.delay == 0 {
		c.Policy.Backoff = strategy.Fixed(w.spread).Jitter(strategy.FullJitter)
	}
	if w.onDelay != nil {
		c.Policy.Hooks.OnRetry = func(_ context.Context, e hooks.Event) error {
			w.onDelay(w.index(e.Item.(T)), e.Delay)
			return nil
		}
	}
	for _, set := range settings {
		set(&c)
	}
	return stage.Retry(func(ctx context.Context, item T) (T, error) { return w.call(item, stage.AttemptNumber(ctx)) }, c)
}

func stagePool[T comparable](settings ...func(*stage.Config[T])) pool[T] {
	return pool[T]{"retrypipe, by Start and channels", func(w *workload[T], sink func(T)) error {
		return drainStage(newStage(w, settings...), w.source(), sink)
	}}
}

func drainStage[T comparable](s *stage.Stage[T, T], in <-chan T, sink func(T)) error {
	results, err := s.Start(context.Background(), in)
	if err != nil {
		return err
	}
	for r := range results {
		if r.Err == nil {
			sink(r.Value)
		}
	}
	return s.Err()
}

// pipelinePool runs the items from an iterator through a number of stages in a row.
func pipelinePool[T comparable](stages int, settings ...func(*stage.Config[T])) pool[T] {
	return pool[T]{"retrypipe", func(w *workload[T], sink func(T)) error {
		stream := w.stream()
		for range stages {
			stream = pipeline.Then(stream, newStage(w, settings...))
		}
		return drainStream(stream, sink)
	}}
}

// stream is source as an iterator.
func (w *workload[T]) stream() pipeline.Stream[T] {
	return pipeline.From(func(yield func(T) bool) {
		for i := range w.items {
			if !yield(w.item(i)) {
				return
			}
		}
	})
}

func drainStream[T any](stream pipeline.Stream[T], sink func(T)) error {
	return stream.ForEach(context.Background(), func(_ context.Context, item T) error {
		sink(item)
		return nil
	})
}
