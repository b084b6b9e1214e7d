package stage

import (
	"context"
	"errors"
	"fmt"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/meter"
	"github.com/retrypipe/retrypipe/internal/port"
)

// Map calls fn for each of items, with the workers and the retries of c. It returns one
// result for each item, at its index, once no call is running. Items that a cancellation
// or a bad setting kept from starting are Canceled. Dedupe is refused.
//
// The error is nil exactly when every item succeeded. Otherwise it gives the count, and
// matches the error of the failed item with the lowest index.
func Map[In, Out any](ctx context.Context, items []In, fn func(context.Context, In) (Out, error), c Config[In]) ([]Result[In, Out], error) {
	var refusal error
	if c.Dedupe {
		refusal = errors.New("Dedupe is set; Map returns the result of every item")
	}
	c.Ordered = false // The results are in order anyway.
	r, err := Retry(fn, c).launch(ctx, port.Options{Tagged: true}, throughMap, refusal)
	if err != nil {
		return refuse(resultsFor[In, Out](items), err), err
	}
	meter.From(ctx).Add(meter.Counts{Total: int64(len(items))})

	results, next := make([]Result[In, Out], len(items)), 0
	send := func() {
		for open := true; open && next < len(items); {
			next++ // first, since Send may not return
			open = r.Send(items[next-1], &results[next-1])
		}
	}
	if r.shortcuts.PlainItems { // Sending runs none of the user's code, which could end this goroutine.
		r.feed(send)
	} else {
		fed := make(chan struct{})
		go r.feed(func() { send(); close(fed) })
		<-fed
	}
	r.awaitEnd()
	if counts := r.progress(); counts.Finished-counts.GaveUp == int64(len(items)) {
		return results, nil
	}

	failed, first := 0, 0
	for i := len(results) - 1; i >= 0; i-- {
		if results[i].Outcome == hooks.Pending { // It was never sent.
			results[i] = Result[In, Out]{Input: items[i], Outcome: hooks.Canceled, Err: r.stopError()}
		}
		if results[i].Err != nil {
			failed, first = failed+1, i
		}
	}
	return results, c.named(fmt.Errorf("%d of %d items failed; the first, at index %d: %w", failed, len(items), first, results[first].Err))
}
