package stage

import (
	"cmp"
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/breaker"
	"github.com/retrypipe/retrypipe/internal/guard"
)

// BreakerConfig sets up a [Breaker].
type BreakerConfig struct {
	// Threshold is how many new items must fail, with no success between, to open it.
	// An item is new until it has counted once. Zero means 5.
	Threshold int
	// Cooldown is the time between probes. Zero means a tenth of the outage so far,
	// from 100 ms up to 30 seconds.
	Cooldown time.Duration
	// MaxHold is how long an item is held. If its attempts are used, it counts from the first
	// failure. Otherwise it is the time with no success, without the item's regular backoffs
	// and the time behind its key. Zero means 1 hour.
	MaxHold time.Duration
	// Clock times these. Nil means real time.
	Clock clock.Clock
}

// Breaker holds the items of any number of stages through an outage, and still lets a bad
// item give up. It goes by whether other calls succeed, and by the kind of error: a
// permanent one is the item's fault, an unavailable one ([strategy.IsUnavailable]) looks
// like the service's, and all others are ordinary. It gives three guarantees:
//
//  1. An outage with unavailable errors ends no item within MaxHold. One with ordinary
//     errors ends fewer than Threshold. An item that was already failing, or in a call,
//     when the outage began can end in either.
//  2. A bad item gives up once its attempts are used and it has failed three times with
//     successes of others between, or more often if healthy items fail by chance. With an
//     ordinary error it also gives up after about 10 seconds in which nothing has
//     succeeded, unless Threshold new items have failed in a row.
//  3. No item is called before its backoff, except in a half of its batch or by RetryNow,
//     and a failing service gets few calls: when Threshold new items fail in a row, or most
//     calls fail as unavailable, only single probes start until one succeeds.
//
// An item that has used its attempts is held, and called again after its last delay, so
// its attempts can pass MaxAttempts. One that is never shown to be bad or healthy ends as
// Expired once MaxHold has passed since its first failure, with [ErrBreakerOpen], unless its
// attempts are [Unlimited]. A batch that fails as a whole is halved before any of its items
// gives up. MaxElapsed, Deadline, a budget and ShouldRetry still apply. [Stage.Call] and
// MaxAttempts 1 get no added attempts.
//
// The zero Breaker has the default settings.
type Breaker struct {
	config BreakerConfig
	stages watchers

	started sync.Once
	line    alarm.Timeline

	// A stage holds mu for as long as it holds its own lock.
	mu    sync.Mutex
	state breaker.Breaker
}

// NoBreaker never opens, and holds nothing. It turns a default breaker off.
var NoBreaker = new(Breaker)

// NewBreaker returns a closed breaker. [Stage.Start] refuses one with bad settings.
func NewBreaker(c BreakerConfig) *Breaker {
	return &Breaker{config: c, state: breaker.Breaker{Config: c.plain()}}
}

// Open reports whether the breaker has opened, and no call has succeeded since.
func (b *Breaker) Open() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.state.Open()
}

// refusesCallers reports whether b, which may be nil, ends the items of callers at once.
func (b *Breaker) refusesCallers() bool {
	if b == nil {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.state.Confirmed()
}

func (b *Breaker) validate() error {
	if b == nil {
		return nil
	}
	return b.config.validate("BreakerConfig")
}

// timeline returns the timeline that all the stages of b share for it.
func (b *Breaker) timeline() alarm.Timeline {
	b.started.Do(func() { b.line = alarm.NewTimeline(b.config.Clock) })
	return b.line
}

func (c *BreakerConfig) plain() breaker.Config {
	return breaker.Config{Threshold: c.Threshold, Cooldown: c.Cooldown, MaxHold: c.MaxHold}
}

func (c *BreakerConfig) validate(name string) error {
	if c == nil {
		return nil
	}
	return cmp.Or(
		guard.NotNegative(name+".Threshold", c.Threshold),
		guard.NotNegative(name+".Cooldown", c.Cooldown),
		guard.NotNegative(name+".MaxHold", c.MaxHold),
		guard.NotNil(name+".Clock", c.Clock),
	)
}
