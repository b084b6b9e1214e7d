package stage

import (
	"context"
	"errors"

	"github.com/retrypipe/retrypipe/internal/port"
	"github.com/retrypipe/retrypipe/strategy"
)

// Open starts the stage with no input channel, for [Stage.Call] and [Stage.CallAll].
// [Stage.Close], or the end of ctx, ends it. It refuses Dedupe and Ordered, since each
// caller wants the answer for its own item.
func (s *Stage[In, Out]) Open(ctx context.Context) error {
	var refusal error
	if s.config.Dedupe {
		refusal = errors.New("Dedupe is set; with Open, each caller needs the result of its own item")
	} else if s.config.Ordered {
		refusal = errors.New("Ordered is set; with Open, each caller gets its result as soon as it is there")
	}
	_, err := s.launch(ctx, port.Options{}, throughCalls, refusal)
	return err
}

// Call gives one item to a stage that is open, and waits for its value or its error.
// All callers share the stage's workers, keys, groups, limits and budget. On a batch
// stage, the calls of many callers are merged into batches. Call returns [ErrClosed]
// unless the stage is open. With the context of one of the stage's own calls, it fails at
// once with a permanent error, since it could wait for the worker that makes that call.
//
// ctx is the item's own context: the hooks and the call get its values and its end. A
// batch gets no caller's values, and its context ends when all its callers' have. When
// ctx ends, the item is Canceled and Call returns at once, with an error that matches
// the context's and the last attempt's. The function may still be running, so the
// caller must not reuse the item.
//
// On the real clock, no time is spent on an item that would miss its deadline. It ends
// as Expired, with an error that matches context.DeadlineExceeded and its last, in place of
//
//   - a retry delay that would end after the deadline, or
//   - a call, if it has spent over an eighth of its time in a queue, and has less left than
//     95% of recent successes took. It then uses up nothing of a Limiter, a Quota or Group.Every.
//
// A missed deadline counts against the breaker only if the call had that long, or none
// has succeeded yet.
//
// When a breaker opens, callers wait for its first probe. While other calls are running,
// they wait at least twice as long as a success usually takes, or one second if none has
// succeeded yet. After that, until it closes, they end at once as Declined with
// [ErrBreakerOpen], but for the next probe. A breaker holds no caller after its last attempt.
func (s *Stage[In, Out]) Call(ctx context.Context, item In) (Out, error) {
	r, err := s.runForCall(ctx)
	if err != nil {
		var none Out
		return none, err
	}
	return r.call(ctx, item)
}

// CallAll is [Stage.Call] for many items at once, with no goroutine for each. It returns
// one result for each item, at its index. Items that were never started are Canceled.
// If the first item is a probe of Config.Breaker, the others wait for its answer.
func (s *Stage[In, Out]) CallAll(ctx context.Context, items []In) []Result[In, Out] {
	results := resultsFor[In, Out](items)
	switch r, err := s.runForCall(ctx); {
	case err != nil:
		refuse(results, err)
	case len(items) > 1 && r.breaker.refusesCallers():
		// The first may be the probe that closes it, and the caller waits for that anyway.
		r.callAll(ctx, newCaller(), results[:1])
		r.callAll(ctx, newCaller(), results[1:])
	case len(items) > 0:
		r.callAll(ctx, newCaller(), results)
	}
	return results
}

func (s *Stage[In, Out]) runForCall(ctx context.Context) (*run[In, Out], error) {
	r, err := s.runFor(throughCalls)
	if err == nil && r.isOwn(ctx) {
		return nil, strategy.Permanent(s.config.named(errOwnCall))
	}
	return r, err
}

func resultsFor[In, Out any](items []In) []Result[In, Out] {
	results := make([]Result[In, Out], len(items))
	for i := range items {
		results[i].Input = items[i]
	}
	return results
}
