package main

import (
	"context"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// config returns the settings of a stage for w.
func (w *workload[T]) config() stage.Config[T] {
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
	if w.configure != nil {
		w.configure(&c)
	}
	return c
}

func (w *workload[T]) stage() *stage.Stage[T, T] {
	return stage.Retry(func(ctx context.Context, item T) (T, error) { return w.call(item, stage.AttemptNumber(ctx)) }, w.config())
}

// startedStage is the pool that uses Start and channels.
func startedStage[T comparable](w *workload[T], sink func(T)) {
	s := w.stage()
	for r := range must(s.Start(context.Background(), produce(w.items, w.item))) {
		sink(must(r.Value, r.Err))
	}
	check(s.Err())
}

// inPipeline returns the pool that runs the items from an iterator through the steps that build adds.
func inPipeline[T comparable](build func(pipeline.Stream[T]) pipeline.Stream[T]) pool[T] {
	return func(w *workload[T], sink func(T)) {
		source := pipeline.From(func(yield func(T) bool) {
			for i := range w.items {
				if !yield(w.item(i)) {
					return
				}
			}
		})
		check(build(source).ForEach(context.Background(), func(_ context.Context, item T) error {
			sink(item)
			return nil
		}))
	}
}

// then adds a stage for w to a pipeline.
func (w *workload[T]) then(s pipeline.Stream[T]) pipeline.Stream[T] {
	return pipeline.Then(s, w.stage())
}

// inARow returns the function that adds a step to a stream n times.
func inARow[S any](n int, add func(S) S) func(S) S {
	return func(stream S) S {
		for range n {
			stream = add(stream)
		}
		return stream
	}
}
