package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/clockutil"
)

func init() { suites = append(suites, suite{"timers", 50, timers}) }

var errNotPending = errors.New("a timer was not pending")

// timers compares clockutil.Timers, new for each trial, with time.AfterFunc.
func timers(h *harness) error {
	delays := make([]time.Duration, h.size(1_000_000))
	for i := range delays {
		delays[i] = rand.N(10 * ms)
	}
	trial := func(name string, f func([]time.Duration) error) contender {
		return contender{name, func() ([]float64, error) { return cost(len(delays), func() error { return f(delays) }) }}
	}
	return errors.Join(
		h.compare("timers: schedule and fire, within 10 ms", costPerCall, trial("retrypipe", fireTimers), trial("time.AfterFunc", fireAfterFuncs)),
		h.compare("timers: schedule, then cancel", costPerCall, trial("retrypipe", cancelTimers), trial("time.AfterFunc", cancelAfterFuncs)),
	)
}

func fireTimers(delays []time.Duration) (err error) {
	t, fired := clockutil.NewTimers[int](nil), make(tally, len(delays))
	for i, d := range delays {
		t.Schedule(i, d)
	}
	for batch := []int(nil); t.Len() > 0; {
		if batch, err = t.Next(context.Background(), batch[:0]); err != nil {
			return err
		}
		for _, i := range batch {
			fired[i]++
		}
	}
	return fired.check()
}

func fireAfterFuncs(delays []time.Duration) error {
	var pending sync.WaitGroup
	pending.Add(len(delays))
	fired := make(tally, len(delays))
	for i, d := range delays {
		time.AfterFunc(d, func() {
			fired[i]++
			pending.Done()
		})
	}
	pending.Wait()
	return fired.check()
}

func cancelTimers(delays []time.Duration) error {
	t, handles := clockutil.NewTimers[int](nil), make([]clockutil.Handle, len(delays))
	for i, d := range delays {
		handles[i] = t.Schedule(i, time.Hour+d)
	}
	for _, h := range handles {
		if _, ok := t.Cancel(h); !ok {
			return errNotPending
		}
	}
	return nil
}

func cancelAfterFuncs(delays []time.Duration) error {
	handles := make([]*time.Timer, len(delays))
	for i, d := range delays {
		handles[i] = time.AfterFunc(time.Hour+d, func() {})
	}
	for _, t := range handles {
		if !t.Stop() {
			return errNotPending
		}
	}
	return nil
}
