package pipeline

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/instant"
	"github.com/retrypipe/retrypipe/internal/itemctx"
	"github.com/retrypipe/retrypipe/strategy"
)

var errLeaseLost = errors.New("the lease of a value was not renewed in time, so the queue will deliver it again")

// delivery is a value from a queue that has not been answered.
type delivery[T any] struct {
	token
	from  *receiver[T]
	value T

	// The receiver's lock guards the rest.
	failure   *Failure // the first, if Queue.Dead wants it
	weight    *token   // see owner.settle
	isSettled bool
	since     time.Duration // the start of the lease
	renewAt   time.Duration // Never while it waits for Extend, or is in a call of it
	cancel    context.CancelCauseFunc
}

// newDeliveries starts the leases of values that were just received.
func (s *receiver[T]) newDeliveries(values []T) []*delivery[T] {
	s.unanswered.Add(int64(len(values)))
	deliveries, now := make([]*delivery[T], len(values)), s.line.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, value := range values {
		d := &delivery[T]{from: s, value: value, since: now, renewAt: instant.After(now, s.Lease/3)}
		d.adopt(d, s.run.progress.counter(0))
		if s.Lease > 0 {
			d.ctx, d.cancel = context.WithCancelCause(context.Background())
			s.leases[d] = true
		}
		deliveries[i] = d
	}
	return deliveries
}

// keepLeases renews the leases that are due, and drops the values whose leases are over.
// It looks at all of them at once, so that those due at about the same time share a call.
func (s *receiver[T]) keepLeases() {
	const looksInALease = 120
	for clockutil.Sleep(s.running, s.run.clock, s.Lease/looksInALease) == nil {
		var lost []*delivery[T]
		s.mu.Lock()
		now := s.line.Now()
		for d := range s.leases {
			if s.isOver(d, now) {
				lost = append(lost, d)
			} else if s.Extend != nil && now >= d.renewAt {
				d.renewAt, s.extends.waiting = instant.Never, append(s.extends.waiting, d)
			}
		}
		s.dispatch(&s.extends)
		s.mu.Unlock()
		s.drop(lost)
	}
}

// isOver reports whether a lease is lost, or has only a tenth left. It needs the lock.
func (s *receiver[T]) isOver(d *delivery[T], now time.Duration) bool {
	return d.hasEnded() || s.Lease > 0 && now-d.since >= s.Lease-s.Lease/10
}

// drop takes values whose leases are lost out of the pipeline.
func (s *receiver[T]) drop(lost []*delivery[T]) {
	if len(lost) == 0 {
		return
	}
	s.mu.Lock()
	for _, d := range lost {
		delete(s.leases, d)
		d.cancel(errLeaseLost)
	}
	s.mu.Unlock()
	s.warn("Lease", errLeaseLost)
	s.run.sweeper.sweep()
}

// extend makes one call of Extend.
func (s *receiver[T]) extend(batch []*delivery[T]) {
	s.mu.Lock()
	batch = slices.DeleteFunc(batch, func(d *delivery[T]) bool { return !s.leases[d] })
	s.mu.Unlock()
	if len(batch) == 0 {
		return
	}
	parent := &itemctx.Joined{Own: s.run.ackContext(), Other: s.running}
	defer parent.End()
	ctx := alarm.WithTimeout(parent, s.run.clock, s.Lease/4)
	defer ctx.End()
	began := s.line.Now()
	errs, whole := s.call(ctx, &s.extends, batch)

	var lost []*delivery[T]
	var firstErr error
	againAt := instant.After(s.line.Now(), s.Lease/20)
	s.mu.Lock()
	for i, d := range batch {
		d.renewAt = againAt
		switch {
		case whole != nil:
		case errs[i] == nil:
			d.since, d.renewAt = began, instant.After(began, s.Lease/3)
		case !d.isSettled: // Otherwise Done may have come first.
			firstErr = cmp.Or(firstErr, errs[i])
			if strategy.IsPermanent(errs[i]) {
				lost = append(lost, d)
			}
		}
	}
	s.mu.Unlock()
	s.warn("Extend", firstErr)
	s.drop(lost)
}
