package outbox

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// visit is an item's stay in the stage, which ends after one attempt.
type visit[T any] struct {
	// name is its key in the stage, by which it is withdrawn: a serial number, a
	// space and the user's key. The stage never has two items of one user's key.
	name     string
	item     atomic.Pointer[item[T]] // Dedupe may swap it until the visit is called
	progress stage.Progress

	called   bool        // its attempt is counted; the writer sets it while the worker waits
	arrived  atomic.Bool // the stage has received it
	left     atomic.Bool // the stage has told how it ended
	recalled atomic.Bool // the writer took its item back before the call
	replaced atomic.Bool // a newer item came during the call
}

var errRecalled = errors.New("outbox: recalled")

// send starts a visit. The stage's input must have room.
func (r *run[T]) send(it *item[T]) {
	v := &visit[T]{name: strconv.FormatUint(r.nextSerial(), 36) + " " + it.key}
	v.item.Store(it)
	if p := it.progress; p.attempts > 0 {
		began := r.epoch.Add(r.now() - p.elapsed)
		v.progress = stage.Progress{Attempts: p.attempts, Running: p.running, Began: began, Previous: p.previous}
	}
	if r.config.Dedupe && it.lane != "" {
		r.visits[it.lane] = v
	}
	r.joinGroup(v, it.group)
	r.in <- v
}

// release forgets a visit that is over, and returns its item.
func (r *run[T]) release(t *txn, v *visit[T]) *item[T] {
	it := v.item.Load()
	delete(r.visits, it.lane)
	r.leaveGroup(t, v, it.group)
	return it
}

// recall ends a visit that has not been called, and returns its item. If the
// stage is yet to receive it, Resume has it withdrawn.
func (r *run[T]) recall(t *txn, v *visit[T]) *item[T] {
	if v.recalled.Store(true); v.arrived.Load() {
		r.withdraw(v)
	}
	return r.release(t, v)
}

// withdraw frees the slot of a visit that has arrived. The stage knows its name
// a moment after Resume, and blocks on nothing in between.
func (r *run[T]) withdraw(v *visit[T]) {
	for !r.stage.Cancel(v.name) && !v.left.Load() {
		runtime.Gosched()
	}
}

func (r *run[T]) call(ctx context.Context, v *visit[T]) (struct{}, error) {
	if !v.called {
		r.withdraw(v) // Then neither the hooks nor the breaker hear of this error.
		return struct{}{}, errRecalled
	}
	return struct{}{}, r.fn(ctx, v.item.Load().value)
}

// stageConfig returns the user's settings, for a stage of visits. Key, Dedupe and
// Ordered concern items that are not in the stage too, so the index keeps them.
func (r *run[T]) stageConfig() stage.Config[*visit[T]] {
	c := &r.config
	s := stage.Config[*visit[T]]{
		Name: c.Name, Policy: c.Policy, Workers: c.Workers, MaxPending: c.MaxPending, Grace: c.Grace,
		Gate: c.Gate, Breaker: c.Breaker, Limiter: c.Limiter, Journal: r,
		Key:   func(v *visit[T]) string { return v.name },
		Group: stage.Grouping[*visit[T]]{Workers: c.Group.Workers, Every: c.Group.Every},
	}
	if c.Group.Of != nil {
		s.Group.Of = func(v *visit[T]) string { return v.item.Load().group }
	}
	s.Policy.Hooks = userHooks[T](c.Policy.Hooks)
	s.Policy.Backoff = strategy.Func(func(a strategy.Attempt) (time.Duration, error) {
		return c.Policy.Backoff.Delay(userAttempt(a))
	})
	return s
}

func userAttempt(a strategy.Attempt) strategy.Attempt {
	_, a.Key, _ = strings.Cut(a.Key, " ")
	return a
}

// userHooks returns hooks that show h the user's items and keys.
func userHooks[T any](h hooks.Hooks) (shown hooks.Hooks) {
	show := func(e hooks.Event) hooks.Event {
		e.Attempt, e.Item = userAttempt(e.Attempt), e.Item.(*visit[T]).item.Load().value
		return e
	}
	if h.ShouldRetry != nil {
		shown.ShouldRetry = func(ctx context.Context, e hooks.Event) (bool, error) { return h.ShouldRetry(ctx, show(e)) }
	}
	if h.OnRetry != nil {
		shown.OnRetry = func(ctx context.Context, e hooks.Event) error { return h.OnRetry(ctx, show(e)) }
	}
	if h.OnSuccess != nil {
		shown.OnSuccess = func(ctx context.Context, e hooks.Event) { h.OnSuccess(ctx, show(e)) }
	}
	if h.OnGiveUp != nil {
		shown.OnGiveUp = func(ctx context.Context, e hooks.Event) {
			// As in a stage, a replaced item has not failed, unless the user's code has.
			v, bug := e.Item.(*visit[T]), e.Outcome == hooks.Panicked || e.Outcome == hooks.CallbackFailed
			if !v.recalled.Load() && (bug || !v.replaced.Load()) {
				h.OnGiveUp(ctx, show(e))
			}
		}
	}
	return shown
}
