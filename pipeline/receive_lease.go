package pipeline

import (
	"cmp"
	"container/list"
	"context"
	"errors"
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
	failure *Failure      // the first, if Queue.Dead wants it
	weight  *token        // see owner.settle
	lease   *list.Element // nil without Queue.Lease
	since   time.Duration // the start of the lease
	cancel  context.CancelCauseFunc
	renews  bool // it waits for Extend, or is in a call of it
}

// newDeliveries starts the leases of values that were just received.
func (s *receiver[T]) newDeliveries(values []T) []*delivery[T] {
	s.unanswered.Add(int64(len(values)))
	deliveries, now := make([]*delivery[T], len(values)), s.line.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, value := range values {
		d := &delivery[T]{from: s, value: value, since: now}
		d.adopt(d, s.run.progress.counter(0))
		if s.Lease > 0 {
			d.ctx, d.cancel = context.WithCancelCause(context.Background())
			d.lease = s.leases.PushBack(d)
		}
		deliveries[i] = d
	}
	return deliveries
}

// keepLeases looks at all leases whenever one is due, but at most 100 times in a lease.
// So it needs one timer, and the values that are due at about the same time share a call.
func (s *receiver[T]) keepLeases() {
	for wait := s.Lease / 3; clockutil.Sleep(s.running, s.run.clock, max(wait, s.Lease/100)) == nil; {
		var anyLost bool
		if wait, anyLost = s.checkLeases(); anyLost {
			s.dropLost()
		}
	}
}

// checkLeases renews the leases that are due, and drops the values that have a tenth of
// theirs left. It returns how long until it has more to do.
func (s *receiver[T]) checkLeases() (wait time.Duration, anyLost bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, wait := s.line.Now(), s.Lease/3 // No later value is due sooner.
	for e := s.leases.Front(); e != nil; e = e.Next() {
		d := e.Value.(*delivery[T])
		renewIn, dropIn := instant.After(d.since, s.Lease/3)-now, s.timeLeft(d, now)
		switch {
		case d.hasEnded():
			continue
		case dropIn <= 0:
			d.cancel(errLeaseLost)
			anyLost = true
			continue
		case s.Extend == nil:
		case renewIn > 0:
			wait = min(wait, renewIn)
		default:
			wait = min(wait, s.Lease/20) // to try again if the call fails
			if !d.renews {
				d.renews, s.extends.waiting = true, append(s.extends.waiting, d)
			}
		}
		wait = min(wait, dropIn)
	}
	s.dispatch(&s.extends)
	return wait, anyLost
}

// endLease stops renewing a lease. It needs the lock.
func (s *receiver[T]) endLease(d *delivery[T]) {
	if d.lease != nil {
		s.leases.Remove(d.lease)
		d.lease = nil
	}
}

// timeLeft returns how long a value may still be used: until a tenth of its lease is left.
func (s *receiver[T]) timeLeft(d *delivery[T], now time.Duration) time.Duration {
	return instant.After(d.since, s.Lease-s.Lease/10) - now
}

func (s *receiver[T]) leaseIsOver(d *delivery[T]) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return d.hasEnded() || s.Lease > 0 && s.timeLeft(d, s.line.Now()) <= 0
}

// dropLost takes the values whose leases were just lost out of the pipeline.
func (s *receiver[T]) dropLost() {
	s.warn("Lease", errLeaseLost)
	s.run.sweeper.sweep()
}

// extend makes one call of Extend.
func (s *receiver[T]) extend(batch []*delivery[T]) {
	parent := &itemctx.Joined{Own: s.run.ackContext(), Other: s.running}
	defer parent.End()
	ctx := alarm.WithTimeout(parent, s.run.clock, s.Lease/4)
	defer ctx.End()
	began := s.line.Now()
	errs, whole := s.call(ctx, &s.extends, batch)

	anyLost, firstErr := false, error(nil)
	s.mu.Lock()
	for i, d := range batch {
		d.renews = false
		switch {
		case whole != nil:
		case errs[i] == nil:
			d.since = began
		case !d.has(flagSettled): // Otherwise Done may have come first.
			firstErr = cmp.Or(firstErr, errs[i])
			if strategy.IsPermanent(errs[i]) {
				d.cancel(errLeaseLost)
				anyLost = true
			}
		}
	}
	s.mu.Unlock()
	s.warn("Extend", firstErr)
	if anyLost {
		s.dropLost()
	}
}
