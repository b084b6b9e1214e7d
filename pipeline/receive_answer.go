package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/internal/redact"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

const (
	maxCalls = 16 // of one function at once
	// maxPartialCalls is how many calls may be running when one starts that is not full.
	// Values that wait for a call to end share the next, and a queue may charge for each.
	maxPartialCalls = 4
	triesForOne     = 4 // for a value that fails in a BatchError
)

// caller makes the calls of Done, Dead, Return or Extend.
type caller[T any] struct {
	name    string
	fn      func(context.Context, []T) error // nil for Dead
	waiting []*delivery[T]
	running int
}

func (d *delivery[T]) origin() any { return d.value }

// keepFailure notes that a part of the value has failed, and reports whether Dead will hear of it.
func (d *delivery[T]) keepFailure(f *Failure) bool {
	d.from.mu.Lock()
	defer d.from.mu.Unlock()
	if d.from.Dead != nil {
		d.failure = cmp.Or(d.failure, f)
	}
	return d.failure != nil
}

func (d *delivery[T]) settle(weight *token) {
	s := d.from
	weight.share(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	d.weight, d.isSettled = weight, true
	c := &s.dones
	if d.ending() == cutOff {
		c = &s.returns
		delete(s.leases, d)
	} else if d.failure != nil {
		c = &s.deads
	}
	c.waiting = append(c.waiting, d)
	s.dispatch(c)
}

// dispatch starts the calls of c that may start. It needs the lock.
func (s *receiver[T]) dispatch(c *caller[T]) {
	// A late Extend would hide a returned value again, and our own last Receive could get it.
	if c == &s.returns && (s.extends.running > 0 || s.isReceiving && s.run.ctx.Err() != nil) {
		return
	}
	size := cmp.Or(s.MaxBatch, math.MaxInt)
	if c == &s.deads {
		size = 1
	}
	for len(c.waiting) >= size && c.running < maxCalls || len(c.waiting) > 0 && c.running < maxPartialCalls {
		n := min(len(c.waiting), size)
		batch := slices.Clone(c.waiting[:n])
		clear(c.waiting[:n])
		c.waiting = c.waiting[n:]
		c.running++
		s.goroutines.Go(func() {
			defer s.endCall(c)
			if c == &s.extends {
				s.extend(batch)
			} else {
				s.answer(c, batch)
			}
		})
	}
}

func (s *receiver[T]) endCall(c *caller[T]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c.running--
	s.dispatch(&s.returns)
	s.dispatch(c)
}

// answer calls Done, Dead or Return until each value has had its answer, or is given up.
func (s *receiver[T]) answer(c *caller[T], batch []*delivery[T]) {
	defer func() { s.forgetIf(batch, func(int, *delivery[T]) bool { return true }) }()
	failing := int64(0) // what this call has added to s.failing
	setFailing := func(n int64) {
		s.failing.Add(n - failing)
		failing = n
	}
	defer setFailing(0)
	for calls, tries := 1, 0; ; calls++ {
		if c == &s.returns { // With its lease lost, a value may be another consumer's.
			batch = s.forgetIf(batch, func(_ int, d *delivery[T]) bool { return s.Return == nil || s.isOver(d, s.line.Now()) })
		}
		if len(batch) == 0 {
			return
		}
		ctx := s.run.ackContext()
		errs, whole := s.call(ctx, c, batch)
		if whole != nil && c != &s.returns {
			setFailing(1)
		} else if whole == nil {
			setFailing(0)
			tries++
			s.warn(c.name, cmp.Or(errs...))
			batch = s.forgetIf(batch, func(i int, _ *delivery[T]) bool {
				return errs[i] == nil || strategy.IsPermanent(errs[i]) || tries == triesForOne
			})
		}
		if len(batch) == 0 || isFatal(whole) {
			return
		}
		if err := clockutil.Sleep(ctx, s.run.clock, retryPause(calls)); err != nil && s.run.ackContext().Err() != nil {
			s.failAck(ctx, c.name, cmp.Or(whole, cmp.Or(errs...)))
			return
		}
	}
}

// call makes one call. It returns an error for each value, or else one for the whole
// call. It logs the latter, or stops the pipeline if that is fatal.
func (s *receiver[T]) call(ctx context.Context, c *caller[T], batch []*delivery[T]) (errs []error, whole error) {
	errs = make([]error, len(batch))
	try(func() error {
		values := make([]T, len(batch))
		for i, d := range batch {
			values[i] = d.value
		}
		if c == &s.deads {
			return s.Dead(ctx, values[0], *batch[0].failure)
		}
		return c.fn(ctx, values)
	}, func(err error) {
		switch some, isBatch := errors.AsType[*stage.BatchError](err); {
		case !isBatch || isPanic(err):
			whole = err
		case some == nil || len(some.Errs) != len(batch):
			whole = strategy.Permanent(fmt.Errorf("its BatchError does not have one entry for each of the %d values", len(batch)))
		default:
			for i, one := range some.Errs {
				if errs[i] = one; strategy.IsPermanent(err) {
					errs[i] = strategy.Permanent(one)
				}
			}
		}
		if isFatal(whole) {
			s.failAck(ctx, c.name, whole)
		} else if whole != nil && s.running.Err() == nil {
			s.warn(c.name, whole)
		}
	})
	return errs, whole
}

// warn logs an error that the pipeline goes on after, unless it is nil or continues a row of them.
func (s *receiver[T]) warn(in string, err error) {
	const endOfRow = time.Minute
	if err == nil {
		return
	}
	now := s.line.Now()
	s.mu.Lock()
	last := s.lastTrouble[in]
	s.lastTrouble[in] = now
	s.mu.Unlock()
	if last == 0 || now-last > endOfRow {
		slog.Warn("pipeline: trouble with a queue; going on", "step", s.name, "in", in, "error", redact.Text(err))
	}
}

func isFatal(err error) bool { return strategy.IsPermanent(err) || isPanic(err) }

func isPanic(err error) bool {
	_, ok := errors.AsType[*stage.PanicError](err)
	return ok
}

// retryPause returns the pause after some calls in a row that brought nothing: from 10 ms to 5 s.
func retryPause(calls int) time.Duration { return 10 * time.Millisecond << min(calls-1, 9) }

// forgetIf ends the deliveries that get no more calls, and returns the others. isOver has the lock.
func (s *receiver[T]) forgetIf(batch []*delivery[T], isOver func(int, *delivery[T]) bool) (rest []*delivery[T]) {
	s.mu.Lock()
	var over []*delivery[T]
	for i, d := range batch {
		if isOver(i, d) {
			over = append(over, d)
			delete(s.leases, d)
		} else {
			rest = append(rest, d)
		}
	}
	s.mu.Unlock()
	for _, d := range over {
		d.parent.release(d.ending(), nil)
		d.weight.release(finished, nil)
	}
	s.unanswered.Add(-int64(len(over)))
	s.demand.changed.Wake()
	return rest
}
