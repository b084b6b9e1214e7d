package stage

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/guard"
	"github.com/retrypipe/retrypipe/strategy"
)

// Unlimited is the [Policy.MaxAttempts] that retries until success or cancellation.
const Unlimited = math.MaxInt

var defaultBackoff strategy.Strategy = strategy.Exponential(100 * time.Millisecond).
	Max(30 * time.Second).Jitter(strategy.FullJitter)

// Policy says whether and when a failed call is tried again. The zero value
// makes four attempts, with jittered exponential backoff.
type Policy struct {
	// MaxAttempts counts the first call too. Zero means 4. A [Breaker] adds attempts
	// while the service is failing, and in a stream a failure with a hint spends none;
	// see "Hints" in the package doc.
	MaxAttempts int
	// Backoff chooses each delay. Nil means
	// Exponential(100ms).Max(30s).Jitter(FullJitter).
	Backoff strategy.Strategy
	// AttemptTimeout ends the context of one call, which is then retried like
	// any failure. Zero means none.
	AttemptTimeout time.Duration
	// MaxElapsed gives up, as Expired, rather than start a wait that would end
	// later than this after the first attempt began. It interrupts nothing.
	// Zero means none.
	MaxElapsed time.Duration
	// MaxRetryAfter is the longest [strategy.RetryAfter] hint obeyed; a longer
	// one gives up at once, as Expired. Zero means 15 minutes, or the MaxHold of
	// a [Breaker] that holds the stage's items, if that is longer.
	MaxRetryAfter time.Duration
	// Budget limits retries to a share of the successes. Nil means no limit.
	Budget *strategy.Budget
	// Hooks observe and veto.
	Hooks hooks.Hooks
	// Clock times every wait. Nil means real time.
	Clock clock.Clock
	// Rand gives the jitter, in [0, 1). It is called from many goroutines; see
	// [strategy.Seeded]. Nil means math/rand/v2.
	Rand func() float64
}

// Validate reports the first bad setting, by name. [Do] and [Stage.Start] call it.
func (p Policy) Validate() error {
	if err := p.validate(); err != nil {
		return fmt.Errorf("stage: %w", err)
	}
	return nil
}

// validate is part of every Do, so it calls nothing for a setting that is unset.
func (p *Policy) validate() error {
	if p.MaxAttempts == badAttemptLimit {
		return fmt.Errorf("Settings.Attempts must be %s", attemptLimitRule)
	}
	if p.MaxAttempts < 0 || min(p.AttemptTimeout, p.MaxElapsed, p.MaxRetryAfter) < 0 || p.Clock != nil {
		if err := cmp.Or(guard.NotNegative("MaxAttempts", p.MaxAttempts), guard.NotNegative("AttemptTimeout", p.AttemptTimeout),
			guard.NotNegative("MaxElapsed", p.MaxElapsed), guard.NotNegative("MaxRetryAfter", p.MaxRetryAfter), guard.NotNil("Policy.Clock", p.Clock)); err != nil {
			return err
		}
	}
	if err := validateStrategy(p.Backoff); err != nil {
		return fmt.Errorf("Policy.Backoff: %w", err)
	}
	if p.Budget != nil {
		if err := p.Budget.Validate(); err != nil {
			return fmt.Errorf("Policy.Budget: %w", err)
		}
	}
	return nil
}

func validateStrategy(s strategy.Strategy) error {
	switch s := s.(type) {
	case nil:
		return nil
	case strategy.Backoff:
		return s.Validate()
	}
	if guard.HoldsNil(s) {
		return errNilStrategy
	}
	if s, ok := s.(interface{ Validate() error }); ok {
		return s.Validate()
	}
	return nil
}

func (p *Policy) maxAttempts() int {
	return cmp.Or(p.MaxAttempts, engine.DefaultMaxAttempts)
}

func (p *Policy) maxRetryAfter() time.Duration {
	return cmp.Or(p.MaxRetryAfter, engine.DefaultMaxRetryAfter)
}

// watchesTime reports whether anything can observe Attempt.Elapsed. If not, a
// call goes by without a reading of the clock, which costs more than the rest
// of a successful Do.
func (p *Policy) watchesTime() bool {
	_, builtIn := p.Backoff.(strategy.Backoff)
	h := &p.Hooks
	return p.MaxElapsed > 0 || (p.Backoff != nil && !builtIn) ||
		h.ShouldRetry != nil || h.OnRetry != nil || h.OnSuccess != nil || h.OnGiveUp != nil
}
