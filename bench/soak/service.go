package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

var errFlaky = errors.New("flaky")

// call is the function of a step's stage. It checks that the call may be made now.
func (s *step) call(ctx context.Context, item int) (int, error) {
	r, attempt := s.round, stage.AttemptNumber(ctx)
	if s.config.Key != nil {
		busy := &s.busy[item%s.keyCount]
		if *busy {
			r.fault("two calls for the key of item %d overlap", item)
		}
		*busy = true
		defer func() { *busy = false }()
	}
	// An item that SameKey sends again has no backoff.
	hasBackoff := !s.batching.SameKey && !s.hurried.Load()
	if failed := s.failedAt[item]; hasBackoff && !failed.IsZero() && r.clock.Since(failed) < r.hour {
		r.fault("item %d was retried early", item)
	}

	var err error
	if s.hedged == nil {
		err = s.answer(ctx, s.luck(item, attempt))
	} else {
		err = s.callHedged(ctx, item, attempt)
	}
	if err == nil && item%53 == 0 && !s.polled[item] {
		s.polled[item], err = true, strategy.Again(r.hour)
	}
	if err != nil {
		s.failedAt[item] = r.clock.Now()
	}
	if r.source != nil && r.source.answers(item) > 0 {
		r.fault("item %d went to Done or Return before its call had ended", item)
	}
	return item, err
}

func (s *step) callBatch(ctx context.Context, items []int) ([]int, error) {
	if len(items) > 1 && s.luck(items[0], len(items)) < 500 {
		return nil, stage.ErrTooLarge
	}
	if s.luck(items[0], -len(items)) < 100 {
		return nil, strategy.Permanent(errFlaky)
	}
	errs := make([]error, len(items))
	for i, item := range items {
		_, errs[i] = s.call(ctx, item)
	}
	return items, &stage.BatchError{Errs: errs}
}

// luck is a repeatable number from 0 to 9,999 for one attempt of one item.
func (s *step) luck(item, attempt int) uint64 {
	return ((uint64(item)*8 + uint64(attempt)) ^ s.salt) * 0x9E3779B97F4A7C15 >> 32 % 10_000
}

// answer is what the service does.
func (s *step) answer(ctx context.Context, luck uint64) error {
	switch {
	case s.down.Load() && s.salt%2 == 0:
		return strategy.Unavailable(errFlaky)
	case s.down.Load():
		return errFlaky
	case luck < 2:
		panic("bug")
	case luck < 3:
		return clockutil.Sleep(ctx, nil, time.Millisecond)
	case luck < 10:
		return strategy.RetryAfter(errFlaky, s.round.hour)
	case luck < 50:
		return strategy.Permanent(errFlaky)
	case luck < 1500:
		return errFlaky
	}
	return nil
}

// haveOutage takes the service down for some hours of the round's clock.
func (s *step) haveOutage() {
	s.down.Store(true)
	time.Sleep(2 * time.Millisecond)
	s.down.Store(false)
}

// request is one attempt of a step that hedges.
type request struct {
	item, attempt int
	begun, ended  atomic.Int32 // calls
}

func (s *step) callHedged(ctx context.Context, item, attempt int) error {
	q := &request{item: item, attempt: attempt}
	defer func() {
		if begun, ended := q.begun.Load(), q.ended.Load(); begun > 2 || ended != begun {
			s.round.fault("Hedge has returned for item %d, and %d of its %d calls have ended", item, ended, begun)
		}
	}()
	_, err := s.hedged(ctx, q)
	return err
}

// serve is the function that Hedge calls. An extra call has luck of its own.
func (s *step) serve(ctx context.Context, q *request) (struct{}, error) {
	n := int(q.begun.Add(1))
	defer q.ended.Add(1)
	return struct{}{}, s.answer(ctx, s.luck(q.item, q.attempt+4*(n-1)))
}
