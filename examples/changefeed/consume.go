package main

import (
	"context"
	"errors"
	"sync"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// An event is one change to a row. The events of one key must land in order.
type event struct {
	offset      int
	key, change string
}

// A consumer applies a feed. After a restart the events past the committed offset
// come again, so apply must ignore one that the row has already seen.
type consumer struct {
	apply  func(context.Context, event) error
	park   func(event, error) error // stores an event that was not applied
	commit func(offset int) error   // every event up to offset is applied or parked
	parked []string                 // the keys that earlier runs parked
}

var errParked = errors.New("an earlier event of its key was not applied")

// consume runs until the feed is closed, ctx ends, or park or commit fails. Commit
// gives the stage a breaker, so an outage of the store parks no key.
func (c consumer) consume(ctx context.Context, feed <-chan event) error {
	var parked sync.Map
	for _, key := range c.parked {
		parked.Store(key, true)
	}
	apply := stage.Retry(func(ctx context.Context, e event) (struct{}, error) {
		if _, ok := parked.Load(e.key); ok {
			return struct{}{}, strategy.Permanent(errParked)
		}
		return struct{}{}, c.apply(ctx, e)
	}, stage.Config[event]{
		Name:    "apply",
		Workers: 8,
		Key:     func(e event) string { return e.key },
		Policy: stage.Policy{Hooks: hooks.Hooks{
			// The hook ends before the key's next call starts. DeadLetters would be too late.
			OnGiveUp: func(_ context.Context, e hooks.Event) { parked.Store(e.Key, true) },
		}},
	})
	events := pipeline.FromChan(feed).Commit(pipeline.Commits[event]{
		Save: func(_ context.Context, e event) error { return c.commit(e.offset) },
	})
	return pipeline.Then(events, apply).
		DeadLetters(func(_ context.Context, f pipeline.Failure) error { return c.park(f.Item.(event), f.Err) }).
		Drain(ctx)
}
