// Package sim shows what a retry policy does to its clients and their server.
//
// [Run] plays a [Scenario] in virtual time, many times over, and reports each measure with its confidence
// interval. Each client has one request to make. What follows a failed attempt is up to [stage.Policy.Decide], so
// the strategies, hooks, limits and budget under test are the real code.
//
// The clients retry independently of each other, as callers of [stage.Do] do. With [Options.Stage], their requests
// go through one stage instead. Its workers, breaker and adaptive limit are the real code too. Clients wait outside
// while it is full, their wait counts in their latency, and its input ends with the last of them.
//
// The same seed gives the same report on any number of cores, and brings the same arrivals whatever the policy.
// To that end each trial replaces the policy's Clock and Rand, and gets a full Budget of its own, which all its
// clients share. Trials run at the same time, so a custom strategy or hook must be safe for concurrent use. An
// event's Item is the client's number, from 0.
package sim

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/stage"
)

// Options says how to play a scenario.
type Options struct {
	// Trials is the number of independent plays, from 1 to 100,000, and fewer for a very large scenario.
	Trials int
	// Seed chooses the random numbers.
	Seed uint64
	// OnTrial, if set, is called after each trial, from many goroutines.
	OnTrial func()
	// Stage, if set, sends all the clients' requests through one stage with these settings, which are applied on top
	// of the policy. If it is nil, each client retries on its own.
	Stage *stage.Settings
	// Limiter, if set, is the calls a second that the stage's Limiter allows, evenly spaced. It needs Stage.
	Limiter float64
	// Deadline, if set, counts a success as a failure if it comes later than this after the client's arrival.
	// It changes only the report.
	Deadline time.Duration
	// AttemptLimit is the number of attempts after which a trial is stopped with [ErrAttemptLimit].
	// Zero means a million and 5,000 for each client, up to 200 million.
	AttemptLimit int64
	// Curves asks for the fields of the report that show a value over time, beyond Load.
	Curves bool
}

// ErrAttemptLimit is matched by the error of a run in which a trial passed [Options.AttemptLimit].
var ErrAttemptLimit = errors.New("a trial is still going")

const (
	maxTrials           = 100_000
	maxExpectedAttempts = 5_000_000_000 // in one run, which then takes some minutes
)

// Run plays s under p, sharing the trials among all cores. A bad setting of s or o gives a [*SettingError] before
// any work. A trial whose clients retry without end is an error too.
func Run(ctx context.Context, s Scenario, p stage.Policy, o Options) (Report, error) {
	if err := validate(s, p, o); err != nil {
		return Report{}, fmt.Errorf("sim: %w", err)
	}
	if o.Stage != nil {
		p = stage.Config[int]{Policy: p}.With(*o.Stage).Policy
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)

	// Trials are summed in their own order and load in whole numbers, so scheduling cannot change a digit.
	trials := make([]Report, o.Trials)
	parts := make([]timelines, min(runtime.GOMAXPROCS(0), o.Trials))
	var wg sync.WaitGroup
	for worker := range parts {
		wg.Go(func() {
			t := trial{ctx: ctx, options: o}
			for i := worker; i < o.Trials && ctx.Err() == nil; i += len(parts) {
				t.reset(p, o.Seed, uint64(i))
				if err := t.play(s); err != nil {
					stop(err)
					return
				}
				trials[i] = t.measure()
				if o.OnTrial != nil {
					o.OnTrial()
				}
			}
			parts[worker] = t.timelines
		})
	}
	wg.Wait()
	if ctx.Err() != nil {
		return Report{}, fmt.Errorf("sim: %w", context.Cause(ctx))
	}
	return summarize(trials, parts), nil
}

func validate(s Scenario, p stage.Policy, o Options) error {
	if s == nil {
		return &SettingError{Setting: "Scenario", Rule: "set"}
	}
	if err := s.check(); err != nil {
		return err
	}
	if err := within("Trials", o.Trials, 1, maxTrials); err != nil {
		return err
	}
	if o.Limiter != 0 {
		if o.Stage == nil {
			return &SettingError{Setting: "Stage", Rule: "set for a Limiter"}
		}
		if err := within("Limiter", o.Limiter, 1e-7, 1e6); err != nil {
			return err
		}
	}
	if o.Deadline < 0 {
		return &SettingError{"Deadline", o.Deadline, "0 or more"}
	}
	if o.AttemptLimit < 0 {
		return &SettingError{"AttemptLimit", o.AttemptLimit, "0 or more"}
	}
	if o.Stage != nil {
		return stage.Config[int]{Policy: p}.With(*o.Stage).Validate()
	}
	switch s.(type) {
	case Backlog, *Backlog:
		return &SettingError{Setting: "Stage", Rule: "set for a Backlog"}
	}
	return p.Validate()
}
