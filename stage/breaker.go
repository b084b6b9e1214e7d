package stage

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/strategy"
)

// BreakerConfig sets up a [Breaker].
type BreakerConfig struct {
	// Threshold is how many calls in a row must fail to open it. Zero means 5.
	Threshold int
	// Cooldown is how long it stays open before a probe. Zero means 30 seconds.
	Cooldown time.Duration
	// Clock times the cool-down. Nil means real time.
	Clock clock.Clock
}

// Breaker holds any number of stages while the service that they call is down.
// While it is open, it holds them as a paused [Gate] does. After the cool-down it
// admits one probe, which is an ordinary attempt: a success closes the breaker, a
// failure or a panic opens it again, and any other end admits another probe.
//
// Permanent errors, [ErrTooLarge] and cancellation do not count against it. The
// zero Breaker has the default settings.
type Breaker struct {
	config  BreakerConfig
	invalid error
	stages  watchers

	// phase is written under mu. Its low bits are a breakerState, and the rest
	// count the changes, so that a call from before one has no say after it.
	phase    atomic.Uint64
	failures atomic.Int64 // in a row, while closed

	mu    sync.Mutex
	alarm *alarm.Alarm  // armed only while it is open and has stages
	until time.Duration // the end of the cool-down
}

type breakerState uint64

const (
	breakerClosed breakerState = iota
	breakerOpen
	breakerAjar // the cool-down is over, and no probe has started
	breakerProbing
	breakerStates
)

// A ticket is the phase in which a call was admitted.
type ticket uint64

func (t ticket) state() breakerState { return breakerState(t) % breakerStates }

// verdict is what a call says of the service's health.
type verdict uint8

const (
	noVerdict verdict = iota
	unhealthy
	healthy
)

func blamesService(err error) bool { return !strategy.IsPermanent(err) && !errors.Is(err, ErrTooLarge) }

// NewBreaker returns a closed breaker. [Stage.Start] refuses one with bad settings.
func NewBreaker(c BreakerConfig) *Breaker {
	b := &Breaker{config: c}
	if c.Threshold < 0 {
		b.invalid = negative("BreakerConfig.Threshold", c.Threshold)
	} else if c.Cooldown < 0 {
		b.invalid = negative("BreakerConfig.Cooldown", c.Cooldown)
	}
	return b
}

// Open reports whether the breaker has tripped, and no probe has succeeded since.
func (b *Breaker) Open() bool { return b.current().state() != breakerClosed }

func (b *Breaker) current() ticket { return ticket(b.phase.Load()) }

func (b *Breaker) enter(s breakerState) {
	t := b.current()
	b.phase.Store(uint64(t) - uint64(t.state()) + uint64(breakerStates+s))
}

// allow returns how many of n calls it would admit now.
func (b *Breaker) allow(n int) int {
	switch b.current().state() {
	case breakerClosed:
		return n
	case breakerAjar:
		return min(n, 1)
	}
	return 0
}

// admit lets one call start, if it can. Each ticket must be redeemed.
func (b *Breaker) admit() (ticket, bool) {
	if t := b.current(); t.state() == breakerClosed {
		return t, true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.allow(1) == 0 {
		return 0, false
	}
	if b.current().state() == breakerAjar {
		b.enter(breakerProbing)
	}
	return b.current(), true
}

// redeem takes in the verdict of the call that had t.
func (b *Breaker) redeem(t ticket, v verdict) {
	if t.state() == breakerClosed && v != unhealthy && b.failures.Load() == 0 {
		return
	}
	b.change(func() {
		switch probe := t.state() == breakerProbing; {
		case t != b.current():
		case v == healthy:
			if b.failures.Store(0); probe {
				b.enter(breakerClosed)
			}
		case v == noVerdict:
			if probe {
				b.enter(breakerAjar)
			}
		case probe || b.failures.Add(1) >= int64(cmp.Or(b.config.Threshold, 5)):
			b.trip()
		}
	})
}

func (b *Breaker) trip() {
	if b.alarm == nil {
		b.alarm = new(alarm.New(alarm.NewTimeline(b.config.Clock), b.refresh))
	}
	b.until = alarm.After(b.alarm.Now(), cmp.Or(b.config.Cooldown, 30*time.Second))
	b.enter(breakerOpen)
}

// refresh looks at the time again, and at whether any stage is left to wake.
func (b *Breaker) refresh() { b.change(func() {}) }

// change runs f under the lock, sees to the alarm, and tells the stages of any news.
func (b *Breaker) change(f func()) {
	b.mu.Lock()
	before := b.current()
	f()
	if b.current().state() == breakerOpen {
		b.alarm.Stop()
		if len(b.stages.all()) > 0 && !b.alarm.Set(b.until) {
			b.enter(breakerAjar)
		}
	}
	changed := b.current() != before
	b.mu.Unlock()
	if changed {
		b.stages.notify()
	}
}
