package otelretry

import (
	"context"
	"errors"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// Time wraps the function of a [stage.Retry], to record how long each call takes.
// If [Config.SpanOf] gives the item a span, fn's context has it, so the spans that
// fn starts join the item's trace.
func Time[In, Out any](o *Observer, fn func(context.Context, In) (Out, error)) func(context.Context, In) (Out, error) {
	call := timed(o, fn)
	if o.config.SpanOf == nil {
		return call
	}
	return func(ctx context.Context, item In) (Out, error) {
		ctx, _ = o.inSpanOf(ctx, item)
		return call(ctx, item)
	}
}

// TimeBatch wraps the function of a [stage.RetryBatch], to record how long each
// call takes and how many items it has.
func TimeBatch[In, Out any](o *Observer, fn func(context.Context, []In) ([]Out, error)) func(context.Context, []In) ([]Out, error) {
	call := timed(o, fn)
	return func(ctx context.Context, items []In) ([]Out, error) {
		o.batchSize.Record(ctx, int64(len(items)), o.named...)
		return call(ctx, items)
	}
}

// Do is [stage.Do], observed: it adds [Observer.Hooks] after those of p, times
// each call, and counts a cancellation.
func Do[T any](ctx context.Context, o *Observer, p stage.Policy, task func(ctx context.Context, attempt int) (T, error)) (T, error) {
	gaveUp := false
	p.Hooks = hooks.Chain(p.Hooks, o.Hooks(), hooks.Hooks{OnGiveUp: func(context.Context, hooks.Event) { gaveUp = true }})
	value, err := stage.Do(ctx, p, timed(o, task))
	if err != nil && !gaveUp && errors.Is(err, ctx.Err()) {
		o.outcomeCounts[hooks.Canceled].Add(1)
	}
	return value, err
}

// errPanicked stands for the error of a call that never returned one.
var errPanicked = &stage.PanicError{}

func timed[In, Out any](o *Observer, fn func(context.Context, In) (Out, error)) func(context.Context, In) (Out, error) {
	return func(ctx context.Context, in In) (_ Out, err error) {
		start := o.config.Clock.Now()
		defer func() {
			seconds := o.config.Clock.Since(start).Seconds()
			if _, again := strategy.IsAgain(err); err == nil || again {
				o.duration.Record(ctx, seconds, o.named...)
			} else {
				o.duration.Record(ctx, seconds, o.with(errorTypeKey.String(errorType(err))))
			}
		}()
		err = errPanicked
		return fn(ctx, in)
	}
}
