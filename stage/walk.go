package stage

import (
	"context"
	"errors"
	"iter"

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
		r, err := s.launch(ctx, port.Options{}, throughWalk, refusal)
		if err != nil {
			for _, seed := range seeds {
				if !yield(Result[In, Out]{Input: seed, Outcome: hooks.Canceled, Err: err}) {
					return
				}
			}
			return
		}
		defer s.Close()
		w := walk[In, Out]{run: r, seen: map[string]struct{}{}}
		w.add(seeds)
		w.yieldAll(next, yield)
	}
}

// walk is one loop over Walk.
type walk[In, Out any] struct {
	run    *run[In, Out]
	seen   map[string]struct{}
	inside int // items that the stage has, and whose result has not been yielded

	// The items that are found and not yet in the stage. details is empty unless the stage
	// asks about its items.
	found   []In
	details []described
}

func (w *walk[In, Out]) yieldAll(next func(In, Out) []In, yield func(Result[In, Out]) bool) {
	for w.send(); w.inside > 0; {
		results, _ := w.run.Receive()
		for _, result := range results {
			w.inside--
			if result.Outcome == hooks.Succeeded {
				w.add(next(result.Input, result.Value))
			}
			w.send() // The loop's body may be slow.
			if !yield(result) {
				return
			}
		}
	}
	for _, item := range w.found { // Only a stop leaves any.
		if !yield(Result[In, Out]{Input: item, Outcome: hooks.Canceled, Err: w.run.stopError()}) {
			return
		}
	}
}

func (w *walk[In, Out]) add(items []In) {
	if w.run.shortcuts.PlainItems {
		w.found = append(w.found, items...)
		return
	}
	for _, item := range items {
		var d described
		w.run.describeGuarded(&d, item)
		if _, seen := w.seen[d.Key]; seen {
			continue
		}
		if d.Key != "" {
			w.seen[d.Key] = struct{}{}
		}
		w.found, w.details = append(w.found, item), append(w.details, d)
	}
}

// send gives the stage as many items as MaxPending allows. It never waits, since only this
// goroutine reads the results that would make room.
func (w *walk[In, Out]) send() {
	r := w.run
	n := min(len(w.found), r.config.maxPending()-w.inside)
	if n == 0 {
		return
	}
	r.lock()
	defer r.unlock()
	if !r.takesItems() {
		return
	}
	for i, item := range w.found[:n] {
		d := &described{}
		if len(w.details) > 0 {
			d = &w.details[i]
		}
		r.admit(item, nil, d)
	}
	w.inside += n
	w.found, w.details = dropFirst(w.found, n), dropFirst(w.details, min(n, len(w.details)))
}

// dropFirst returns s without its first n elements. If none is left, it keeps the memory.
func dropFirst[T any](s []T, n int) []T {
	clear(s[:n])
	if n == len(s) {
		return s[:0]
	}
	return s[n:]
}
