package stage

import (
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/breaker"
)

// BreakerConfig sets up a [Breaker].
type BreakerConfig struct {
	// Threshold is how many different items must fail, with no success between, to
	// open it. Zero means 5.
	Threshold int
	// Cooldown is the time between probes. Zero means a tenth of the outage so far,
	// from 100 ms up to 30 seconds.
	Cooldown time.Duration
	// MaxHold is how long an item is held with no success. Zero means 1 hour.
	MaxHold time.Duration
	// Clock times these. Nil means real time.
	Clock clock.Clock
}

// Breaker tells a service that is down from an item that is bad, for any number of
// stages. Through an outage it holds their items, so that none gives up, and the
// service gets only a few calls. The zero Breaker has the default settings.
//
// # Opening
//
// It opens when Threshold different items have failed with no success between. An
// item counts once in its life, also in a batch. An error that is permanent, that
// ShouldRetry declines, or that matches [ErrTooLarge] does not count, and neither does
// a cancellation, or the failure of a call that began before one that has succeeded.
// Any success closes it. While it is open, only probes are called.
//
// # Holding
//
// An item is not blamed for an outage. Its last attempt makes it Exhausted only if the
// breaker is closed, and a call that began after the item's previous failure has
// succeeded. Otherwise ShouldRetry is asked, and the item is held until such a call
// has succeeded, and then called again. So an item's attempts can pass MaxAttempts.
//
//   - With MaxAttempts 1, no item is called twice.
//   - An item that has been through an outage gets its attempts once more, so that one
//     chance failure afterwards does not end it. This needs a probe to have failed, and
//     some item of the stage to have succeeded on a retry.
//   - A closed breaker holds nothing once the input has ended and no item is ready for
//     its first attempt. An outage that begins then can end up to Threshold items.
//   - An item that was held for MaxHold with no success, called or not, ends as Expired
//     at the next failure of any call through the breaker. Its error matches
//     [ErrBreakerOpen] and its last. Items with [Unlimited] attempts never do, and the
//     time behind a key does not count.
//
// # When many calls fail, but not all
//
// Each success closes the breaker, so a service that fails most calls could still use up
// the attempts of a backlog. The stage therefore measures how often items fail before they
// succeed. While a tenth or more of their calls fail, an item is retried past MaxAttempts,
// until the chance that a healthy one fails so often is below one in a million. That is
// after 20 attempts if half of the calls fail.
//
//   - These are ordinary retries, with a backoff. They end after MaxHold, and at twice the
//     most attempts that another item has needed.
//   - The first few items may give up before any retry has shown how often calls fail.
//   - A MaxAttempts below 4 gets no added attempts, and neither does [Stage.Call].
//
// # When held items block the stage
//
// Only the call of another item can tell a bad item from an outage, and under Key or
// Ordered a few held items can keep all others from being called. So such a stage keeps
// a 64th of MaxPending free, if that is above 256, and takes one item at a time into
// that room while it holds items and has nothing else to call.
//
// The stage is blocked when it is full all the same, or when 32 items wait behind keys
// or Ordered and its source has sent none for 5 seconds. If the breaker is closed, one
// held item then gives up, to make way for a fresh one. It is an item that failed while
// the service was up: a call that began after its first failure has succeeded. If there
// is none, as with a single key, the items stay held, for MaxHold at most. If no fresh
// item comes, the next one gives up after five times as long.
//
// Without Ordered, they also stay held if several are failing and failed items have been
// recovering: at least 100 have succeeded on a retry, and four for each that is failing.
// After an item has given up, that takes 1,000 more. In a stream that also has bad items,
// an outage can therefore end up to Threshold items that had just failed by chance.
//
// # Probing
//
// A breaker that holds items probes, open or not. A probe is a call of one item whose
// wait is over, also in a batch stage: in turn the newest with the fewest attempts,
// and the one that failed longest ago. Groups and stages take turns. A probe does not
// count towards MaxAttempts, and the strategy does not see it in Attempt.Number. It
// waits for no earlier probe, but does wait for a server's hint; with groups, for its
// own group's. The probes of the breakers of groups take at most half of the workers, or
// two, so that hosts which do not answer leave workers for the others.
type Breaker struct {
	config BreakerConfig
	stages watchers

	// A stage holds mu for as long as it holds its own lock.
	mu    sync.Mutex
	state breaker.Breaker
	line  *alarm.Timeline // nil until a stage has started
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
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.line == nil {
		b.line = new(alarm.NewTimeline(b.config.Clock))
	}
	return *b.line
}

func (c *BreakerConfig) plain() breaker.Config {
	return breaker.Config{Threshold: c.Threshold, Cooldown: c.Cooldown, MaxHold: c.MaxHold}
}

func (c *BreakerConfig) validate(name string) error {
	switch {
	case c.Threshold < 0:
		return negative(name+".Threshold", c.Threshold)
	case c.Cooldown < 0:
		return negative(name+".Cooldown", c.Cooldown)
	case c.MaxHold < 0:
		return negative(name+".MaxHold", c.MaxHold)
	case holdsNil(c.Clock):
		return nilValue(name+".Clock", c.Clock)
	}
	return nil
}
