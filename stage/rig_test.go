package stage_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

var (
	errDown  = errors.New("down")
	errOther = errors.New("other")
)

type (
	config = stage.Config[string]
	result = stage.Result[string, string]
)

// virtually runs a test in virtual time. The test fails if it leaves a goroutine behind.
func virtually(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func every(d time.Duration) stage.Policy { return stage.Policy{Backoff: strategy.Fixed(d)} }

// pausedGate lets a test fill a stage before the first call. The test then resumes it.
func pausedGate() *stage.Gate {
	gate := new(stage.Gate)
	gate.Pause()
	return gate
}

// prefix is the key or the group of an item such as "a1".
func prefix(item string) string { return item[:1] }

// A behaviour is what a call does.
type behaviour func(ctx context.Context, item string) error

func succeed(context.Context, string) error { return nil }

func always(err error) behaviour { return func(context.Context, string) error { return err } }

// once fails the first attempt of the given items, or of all.
func once(err error, items ...string) behaviour {
	return func(ctx context.Context, item string) error {
		if stage.AttemptNumber(ctx) == 1 && (len(items) == 0 || slices.Contains(items, item)) {
			return err
		}
		return nil
	}
}

// taking makes each call of b last for d, or until its context ends.
func taking(d time.Duration, b behaviour) behaviour {
	return func(ctx context.Context, item string) error {
		select {
		case <-time.After(d):
			return b(ctx, item)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// rig is a running stage in a synctest bubble, with a log of its calls.
type rig struct {
	*stage.Stage[string, string]
	t       *testing.T
	in      chan string
	results <-chan result
	cancel  context.CancelCauseFunc
	began   time.Time

	mu  sync.Mutex
	log []string
}

func start(t *testing.T, c config, b behaviour) *rig {
	r := &rig{t: t}
	return r.run(stage.Retry(func(ctx context.Context, item string) (string, error) {
		r.note(item)
		return strings.ToUpper(item), b(ctx, item)
	}, c))
}

func (r *rig) run(s *stage.Stage[string, string]) *rig {
	ctx, cancel := context.WithCancelCause(r.t.Context())
	r.Stage, r.in, r.cancel, r.began = s, make(chan string, 2000), cancel, time.Now()
	var err error
	r.results, err = s.Start(ctx, r.in)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { s.Close() })
	return r
}

// note logs an event with its time, as "a1@2s".
func (r *rig) note(what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.log = append(r.log, what+"@"+time.Since(r.began).String())
}

func (r *rig) calls() []string {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.log)
}

// send gives the stage items, and lets it settle.
func (r *rig) send(items ...string) *rig {
	for _, item := range items {
		r.in <- item
	}
	synctest.Wait()
	return r
}

// finish closes the input and returns the results that are left.
func (r *rig) finish() (all []result) {
	close(r.in)
	for res := range r.results {
		all = append(all, res)
	}
	return all
}

func (r *rig) wantCalls(want ...string) {
	r.t.Helper()
	require.Equal(r.t, want, r.calls())
}

// wantEnd finishes the stage, and checks its results in order, each as "a1 succeeded".
func (r *rig) wantEnd(want ...string) []result {
	r.t.Helper()
	all := r.finish()
	require.Equal(r.t, want, summary(all))
	return all
}

func summary(results []result) (lines []string) {
	for _, r := range results {
		lines = append(lines, r.Input+" "+r.Outcome.String())
	}
	return lines
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func repeat(item string, n int) []string { return slices.Repeat([]string{item}, n) }

// events collects what the hooks see.
type events struct {
	mu   sync.Mutex
	seen []hooks.Event
}

func (e *events) add(_ context.Context, event hooks.Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	event.Rand = nil
	e.seen = append(e.seen, event)
}

// spyClock is the real clock. It counts its readings, and keeps its timers.
type spyClock struct {
	clock.Clock
	readings atomic.Int64
	mu       sync.Mutex
	timers   []*clock.Timer
}

func newSpyClock() *spyClock { return &spyClock{Clock: clock.New()} }

func (c *spyClock) Now() time.Time {
	c.readings.Add(1)
	return time.Now()
}

func (c *spyClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

func (c *spyClock) AfterFunc(d time.Duration, f func()) *clock.Timer {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.timers = append(c.timers, c.Clock.AfterFunc(d, f))
	return c.timers[len(c.timers)-1]
}

// disarm stops the timers, and returns how many were armed.
func (c *spyClock) disarm() (armed int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, timer := range c.timers {
		if timer.Stop() {
			armed++
		}
	}
	return armed
}

func upper(b behaviour) func(context.Context, string) (string, error) {
	return func(ctx context.Context, item string) (string, error) { return strings.ToUpper(item), b(ctx, item) }
}

func (r *rig) sendAll(items []string) *rig {
	for _, item := range items {
		r.in <- item
	}
	return r
}

func arrivalOf(all []arrival, item string) arrival {
	return all[slices.IndexFunc(all, func(a arrival) bool { return a.Input == item })]
}

// byName does what an item's name says.
func byName(ctx context.Context, item string) error {
	switch item {
	case "fail":
		return errDown
	case "permanent":
		return strategy.Permanent(errDown)
	case "large":
		return fmt.Errorf("413: %w", stage.ErrTooLarge)
	case "panic":
		panic("bug")
	case "slow":
		return clockutil.Sleep(ctx, nil, 10*sec)
	}
	return nil
}
