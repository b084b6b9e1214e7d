package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/guard"
	"github.com/retrypipe/retrypipe/internal/wakeup"
	"github.com/retrypipe/retrypipe/stage"
)

// Queue is the client of a queue that hands out values and wants an answer for each,
// such as SQS, Pub/Sub or a table of jobs. Receive and Done are required.
//
// The pipeline takes about as many values as its workers can start on. It takes none
// while a gate is paused or Done or Dead is failing, and few during an outage. It
// renews each value's lease until the value is answered: by Done or Dead once it is
// finished, or by Return after a stop. A value whose lease is about to run out is
// dropped, and its calls are cancelled, since the queue will deliver it again.
//
// A call that fails is retried, and the first error in a row is logged with log/slog. A
// permanent error or a panic stops the pipeline. A [*stage.BatchError] fails single
// values, which get four tries, or none if their error is permanent; the queue then
// delivers them again. Calls of Receive never overlap, but up to 16 of each other
// function do. Waits follow the stages' clock.
type Queue[T any] struct {
	// Receive returns up to n values, or none. It may wait for some to come. At a
	// stop, its context ends a second later.
	Receive func(ctx context.Context, n int) ([]T, error)
	// Done removes values that are finished.
	Done func(context.Context, []T) error
	// Return gives back values that a stop cut off. Without it, their leases run out.
	Return func(context.Context, []T) error
	// Extend makes the leases of values last for Lease from now. It is called after a
	// third of the lease, and its context ends after a quarter.
	Extend func(context.Context, []T) error
	// Dead is called in place of Done for a value of which some part has failed, with
	// the first such failure. With it, the pipeline needs no DeadLetters.
	Dead func(context.Context, T, Failure) error
	// Deliveries returns how often the queue has delivered a value, from 1. From its
	// third delivery a value runs alone, so that one which kills the process does not
	// use up the deliveries of others. It holds them up for at most 20 seconds.
	Deliveries func(T) int

	// Lease is how long the queue hides a value that it has delivered. A value is dropped
	// with a tenth of it left. Zero means until the value is answered.
	Lease time.Duration
	// MaxBatch is the most values in one call. Zero means no limit.
	MaxBatch int
	// MaxPending is the most values that are received and not yet answered. Zero means
	// 1,000, or four calls' worth for each worker if that is more.
	MaxPending int
}

func (q *Queue[T]) validate() error {
	switch {
	case q.Receive == nil:
		return errors.New("Queue.Receive is nil")
	case q.Done == nil:
		return errors.New("Queue.Done is nil")
	case q.Lease < time.Millisecond && (q.Lease != 0 || q.Extend != nil):
		return fmt.Errorf("Queue.Lease is %v; it must be 1ms or more, or 0 with no Extend", q.Lease)
	}
	return cmp.Or(guard.NotNegative("Queue.MaxBatch", q.MaxBatch), guard.NotNegative("Queue.MaxPending", q.MaxPending))
}

// Receive returns the values of a queue, and answers each as [Stream.Ack] would. The
// stream has no end of its own: cancel the sink's context, or use [Stream.Until].
func Receive[T any](q Queue[T]) Stream[T] {
	return Stream[T]{func(r *run, sc scope) flow[T] {
		r.refuse(q.validate())
		s := &receiver[T]{
			Queue: q, step: newStep[T](r, sc, "receive", ""), isReceiving: true, demand: demand{changed: wakeup.New()},
			dones: caller[T]{name: "Done", fn: q.Done}, deads: caller[T]{name: "Dead"},
			returns: caller[T]{name: "Return", fn: q.Return}, extends: caller[T]{name: "Extend", fn: q.Extend},
			leases: map[*delivery[T]]bool{}, lastTrouble: map[string]time.Duration{},
		}
		r.finishers = append(r.finishers, s.finish)
		return flow[T]{s.each, tracking{tracked: true, acknowledged: true, ownContexts: true, demands: []*demand{&s.demand}}}
	}}
}

const (
	lastReceiveLimit = time.Second            // how long a Receive goes on after a stop
	slowestPoll      = 500 * time.Millisecond // from the start of an empty Receive to the next
	suspectFrom      = 3                      // the delivery from which a value runs alone
	aloneLimit       = 10 * time.Second       // of the wait before such a value, and of that after it
)

// receiver is one run of a Queue. This file has the way in, receive_answer.go the way
// out, and receive_lease.go the time between.
type receiver[T any] struct {
	Queue[T]
	step[T]
	line alarm.Timeline

	demand     demand // is also woken when one of the next two changes
	unanswered atomic.Int64
	failing    atomic.Int64 // calls of Done and Dead that wait for a retry

	running    context.Context // ends when every value is answered
	end        context.CancelFunc
	goroutines sync.WaitGroup

	mu                             sync.Mutex
	dones, deads, returns, extends caller[T]
	leases                         map[*delivery[T]]bool    // those that are renewed
	lastTrouble                    map[string]time.Duration // by what it was in
	isReceiving                    bool                     // Receive may still be called, or be running
}

func (s *receiver[T]) finish() {
	for s.unanswered.Load() > 0 {
		<-s.demand.changed
	}
	s.end()
	s.goroutines.Wait()
}

func (s *receiver[T]) each(emit emitter[T]) {
	s.line = alarm.NewTimeline(s.run.clock)
	s.running, s.end = context.WithCancel(context.WithoutCancel(s.run.ctx))
	if s.Lease > 0 {
		s.goroutines.Go(s.keepLeases)
	}
	defer s.endReceiving()
	ctx, cancel := s.run.sourceContext(s.scope)
	defer cancel()
	// Cancelling a call at once could lose its answer, and leave those values hidden for a lease.
	callCtx, cancelCall := context.WithCancel(s.running)
	defer cancelCall()
	s.goroutines.Go(func() {
		<-ctx.Done()
		_ = clockutil.Sleep(callCtx, s.run.clock, lastReceiveLimit)
		cancelCall()
	})

	var size askSize
	for empty := 0; ; {
		n := s.awaitDemand(ctx, &size)
		if n == 0 {
			return
		}
		began := s.line.Now()
		values, err := s.receive(callCtx, n)
		size.got, size.answeredAt = len(values), s.line.Now()
		s.emitAll(s.newDeliveries(values), emit)
		if len(values) > 0 && err == nil {
			empty = 0
			continue
		}
		empty++
		pause := retryPause(empty)
		if err == nil {
			pause = min(pause, slowestPoll) - (size.answeredAt - began)
		}
		_ = clockutil.Sleep(ctx, s.run.clock, pause) // awaitDemand sees a stop.
	}
}

// awaitDemand waits until more values are of use, and returns how many to ask for, or
// 0 if the source should end.
func (s *receiver[T]) awaitDemand(ctx context.Context, size *askSize) int {
	for wanted(s.run, s.scope.until) {
		if o := s.demand.read(); s.failing.Load() == 0 {
			unanswered := int(s.unanswered.Load())
			free := cmp.Or(s.MaxPending, o.maxPending) - unanswered
			if n := size.next(o, unanswered, min(free, cmp.Or(s.MaxBatch, free)), s.line.Now()); n > 0 {
				return n
			}
		}
		s.demand.changed.Wait(ctx, nil)
	}
	return 0
}

func (s *receiver[T]) receive(ctx context.Context, n int) (values []T, err error) {
	try(func() error {
		values, err = s.Receive(ctx, n)
		return err
	}, func(err error) {
		if isFatal(err) {
			s.run.stop(s.name, fmt.Errorf("Receive: %w", err), keepSinkOpen)
		} else if ctx.Err() == nil {
			s.warn("Receive", err)
		}
	})
	return values, err
}

// emitAll emits every delivery, also during a stop, so that each is answered.
func (s *receiver[T]) emitAll(rest []*delivery[T], emit emitter[T]) {
	s.run.runToEnd(func() {
		for len(rest) > 0 {
			d := rest[0]
			isSuspect := s.Deliveries != nil && !s.run.isStopping() && s.isSuspect(d.value)
			if isSuspect {
				s.awaitAnswers(len(rest))
			}
			rest = rest[1:]
			emit(d.value, &d.token)
			if isSuspect {
				s.awaitAnswers(len(rest))
			}
		}
	})
}

func (s *receiver[T]) isSuspect(value T) (suspect bool) {
	guard.Run(func() { suspect = s.Deliveries(value) >= suspectFrom }, func(p *guard.Panic) {
		s.run.stop(s.name, fmt.Errorf("Deliveries: %w", (*stage.PanicError)(p)), keepSinkOpen)
	})
	return suspect
}

// awaitAnswers waits until only the values that were not emitted are unanswered, for at most aloneLimit.
func (s *receiver[T]) awaitAnswers(notEmitted int) {
	ctx := alarm.WithTimeout(s.run.ctx, s.run.clock, aloneLimit)
	defer ctx.End()
	for int(s.unanswered.Load()) > notEmitted && ctx.Err() == nil {
		s.demand.changed.Wait(ctx, nil)
	}
}

func (s *receiver[T]) endReceiving() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isReceiving = false
	s.dispatch(&s.returns)
}
