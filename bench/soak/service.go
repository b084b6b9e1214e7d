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
	r, past, attempt := s.round, &s.items[item], stage.AttemptNumber(ctx)
	if item == r.stopAt {
		r.stop()
	}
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
	if now := r.clock.Now(); now.Before(past.notBefore) || hasBackoff && now.Before(past.due) {
		r.fault("item %d was called early", item)
	}

	var err error
	if s.hedged == nil {
		err = s.answer(ctx, s.luck(item, attempt))
	} else {
		err = s.callHedged(ctx, item, attempt)
	}
	if err == nil && item%53 == 0 && !past.polled {
		past.polled, err = true, strategy.Again(r.hour)
	}
	if err == nil {
		past.successes++
	} else {
		past.due = r.clock.Now().Add(r.hour)
	}
	if r.source != nil && r.source.answers[item].Load() != nothing {
		r.fault("item %d was answered before its call had ended", item)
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
		return strategy.RetryAfter(errFlaky, time.Duration(luck%2)*s.round.hour)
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

// callHedged makes an attempt through Hedge. An extra call has luck of its own.
func (s *step) callHedged(ctx context.Context, item, attempt int) error {
	var begun, ended atomic.Int32
	defer func() {
		if begun, ended := begun.Load(), ended.Load(); begun > 2 || ended != begun {
			s.round.fault("Hedge has returned for item %d, and %d of its %d calls have ended", item, ended, begun)
		}
	}()
	_, err := s.hedged(ctx, func(ctx context.Context) error {
		defer ended.Add(1)
		return s.answer(ctx, s.luck(item, attempt+4*int(begun.Add(1)-1)))
	})
	return err
}
