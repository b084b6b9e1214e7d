package stage

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/port"
)

// Walk calls fn for each of seeds, and for each item that next finds in the value of a
// success, as a crawler does. It yields a result for every item, and ends when none is
// left. Each loop over it is a new walk.
//
// next runs on the goroutine of the loop, before the result is yielded. With Key, each key
// is visited once. MaxPending is unlimited unless set.
//
// After a cancellation, each item that was found and not finished is yielded as Canceled.
// Leaving the loop cancels the calls, and waits for them. A bad setting, or Dedupe, gives
// each seed a Canceled result with the error.
func Walk[In, Out any](ctx context.Context, seeds []In, fn func(context.Context, In) (Out, error),
	next func(In, Out) []In, c Config[In]) iter.Seq[Result[In, Out]] {
	var refusal error
	if c.Dedupe {
		refusal = errors.New("Dedupe is set; Walk visits each key once without it")
	} else if next == nil {
		refusal = errors.New("next is nil")
	}
	if c.MaxPending == 0 {
		c.MaxPending = Unlimited
	}
	return func(yield func(Result[In, Out]) bool) {
		s := Retry(fn, c)
		r, err := s.launch(ctx, port.Options{NeverWait: true}, throughWalk, refusal)
		if err != nil {
			slices.Values(refuse(resultsFor[In, Out](seeds), err))(yield)
			return
		}
		defer s.Close()
		w := walk[In, Out]{run: r, seen: map[string]struct{}{}}
		for w.add(seeds); w.inside > 0; {
			results, _ := r.Receive()
			for _, result := range results {
				w.inside--
				var found []In
				if result.Outcome == hooks.Succeeded {
					found = next(result.Input, result.Value)
				}
				w.add(found) // first, since the loop's body may be slow
				if !yield(result) {
					return
				}
			}
		}
		if len(w.found) > 0 { // Only a stop leaves any.
			slices.Values(refuse(resultsFor[In, Out](w.found), r.stopError()))(yield)
		}
	}
}

// walk is one loop over Walk.
type walk[In, Out any] struct {
	run    *run[In, Out]
	seen   map[string]struct{}
	found  []In // and not yet in the stage
	inside int  // items that the stage has, and whose result has not been yielded
}

// add notes the new ones of items, and gives the stage as many as MaxPending allows. It never
// waits, since only this goroutine reads the results that would make room.
func (w *walk[In, Out]) add(items []In) {
	for _, item := range items {
		if w.isNew(item) {
			w.found = append(w.found, item)
		}
	}
	n := 0
	for limit := w.run.config.maxPending(); n < len(w.found) && w.inside < limit && w.run.Send(w.found[n], nil); n++ {
		w.inside++
	}
	if clear(w.found[:n]); n == len(w.found) {
		w.found = w.found[:0] // This keeps the memory.
	} else {
		w.found = w.found[n:]
	}
}

func (w *walk[In, Out]) isNew(item In) bool {
	var key string
	if keyOf := w.run.config.Key; keyOf != nil {
		_ = try(func() { key = keyOf(item) }) // The stage reports a panic, when it asks in turn.
	}
	before := len(w.seen)
	if key != "" {
		w.seen[key] = struct{}{}
	}
	return key == "" || len(w.seen) > before
}
