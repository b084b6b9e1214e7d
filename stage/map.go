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
	r, err := Retry(fn, c).launch(ctx, port.Options{Tagged: true}, throughPort, refusal)
	if err != nil {
		results := resultsFor[In, Out](items)
		refuse(results, err)
		return results, err
	}

	meter.From(ctx).Add(meter.Counts{Total: int64(len(items))})
	m := mapping[In, Out]{run: r, items: items, results: make([]Result[In, Out], len(items))}
	if len(items) <= min(minInbox, r.config.maxPending()) && r.shortcuts.PlainItems {
		m.send() // This cannot block, so it needs no goroutine.
	} else {
		r.goroutines.Go(m.send)
	}
	succeeded := 0
	for results, tags := r.Receive(); len(results) > 0; results, tags = r.Receive() {
		for i := range results {
			*tags[i].(*Result[In, Out]) = results[i]
			if results[i].Outcome == hooks.Succeeded {
				succeeded++
			}
		}
	}
	if succeeded == len(items) {
		return m.results, nil
	}
	return m.results, c.named(m.failure(len(items) - succeeded))
}

// mapping is one run of Map. The tag of each item points at its result.
type mapping[In, Out any] struct {
	run     *run[In, Out]
	items   []In
	results []Result[In, Out]
	next    int // the first item that was not sent
}

func (m *mapping[In, Out]) send() {
	returned := false
	defer func() {
		if !returned { // One of the user's functions has called runtime.Goexit.
			m.next++
			m.run.goroutines.Go(m.send)
		}
	}()
	tags := make([]port.Tag, min(len(m.items), 64))
	if !m.run.shortcuts.PlainItems {
		tags = tags[:min(len(tags), 1)]
	}
	for open := true; open && m.next < len(m.items); {
		n := min(len(tags), len(m.items)-m.next)
		for i := range n {
			tags[i] = &m.results[m.next+i]
		}
		sent := m.run.SendAll(m.items[m.next:m.next+n], tags[:n])
		m.next += sent
		open = sent == n
	}
	m.run.CloseInput()
	returned = true
}

// failure fills in the results of the items that were never started, and returns Map's error.
func (m *mapping[In, Out]) failure(failed int) error {
	first := -1
	for i := range m.results {
		result := &m.results[i]
		if result.Outcome == hooks.Pending {
			result.Input, result.Outcome, result.Err = m.items[i], hooks.Canceled, m.run.stopError()
		}
		if first < 0 && result.Err != nil {
			first = i
		}
	}
	return fmt.Errorf("%d of %d items failed; the first, at index %d: %w", failed, len(m.items), first, m.results[first].Err)
}
