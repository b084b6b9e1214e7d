package outbox

import (
	"cmp"
	"fmt"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/internal/instant"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

const (
	// The shortest waits that defaultBackoff allows then add up to more than a day.
	defaultMaxAttempts   = 600
	defaultMaxRetryAfter = day
	day                  = 24 * time.Hour

	// These are a stage's defaults.
	defaultThreshold       = 5
	defaultAdaptiveWorkers = 1000
)

var defaultBackoff = strategy.Exponential(time.Second).Max(5 * time.Minute).Jitter(strategy.EqualJitter)

// validate reports the first setting that is bad, or that makes no sense here.
func validate[T any](c *stage.Config[T]) error {
	switch {
	case c.Journal != nil:
		return fmt.Errorf("Config.Journal is a %T; it must be nil, since the outbox is the journal", c.Journal)
	case c.Group.MaxBacklog != 0:
		return fmt.Errorf("Group.MaxBacklog is %d; it must be 0, since a backlog in the file delays no other group", c.Group.MaxBacklog)
	}
	return c.Validate()
}

func withDefaults[T any](c stage.Config[T]) *stage.Config[T] {
	p := &c.Policy
	p.MaxAttempts = cmp.Or(p.MaxAttempts, defaultMaxAttempts)
	p.MaxRetryAfter = cmp.Or(p.MaxRetryAfter, defaultMaxRetryAfter)
	if p.Backoff == nil {
		p.Backoff = defaultBackoff
	}
	if p.Clock == nil {
		p.Clock = clock.New()
	}
	c.MaxPending = cmp.Or(c.MaxPending, stage.DefaultMaxPending)
	if c.Adaptive {
		c.Workers = cmp.Or(c.Workers, defaultAdaptiveWorkers)
	}
	if c.Group.Breaker != nil {
		b := *c.Group.Breaker
		b.Threshold, b.MaxHold = cmp.Or(b.Threshold, defaultThreshold), cmp.Or(b.MaxHold, defaultMaxHold(p))
		c.Group.Breaker = &b
	}
	return &c
}

// defaultMaxHold returns the least time that the retries of p take, and at least a
// day. A breaker then keeps an item for as long as it would have been tried without one.
func defaultMaxHold(p *stage.Policy) time.Duration {
	const mostAttempts = 10_000 // After these, a delay is taken to stay as it is.
	backoff, builtIn := p.Backoff.(strategy.Backoff)
	if !builtIn {
		return 7 * day // longer than the usual schedules of webhooks
	}
	a := strategy.Attempt{Rand: func() float64 { return 0 }}
	for a.Number = 1; a.Number < min(p.MaxAttempts, mostAttempts); a.Number++ {
		a.Previous, _ = backoff.Delay(a) // An error would end the retries, and adds nothing.
		a.Elapsed = instant.After(a.Elapsed, a.Previous)
	}
	total := float64(a.Elapsed) + float64(a.Previous)*float64(p.MaxAttempts-a.Number)
	if total > float64(instant.Never/2) {
		return instant.Never
	}
	return max(a.Elapsed+a.Previous*time.Duration(p.MaxAttempts-a.Number), day)
}

// names returns the key and the group of an item, or a panic in the user's functions.
func names[T any](c *stage.Config[T], item T) (key, group string, err error) {
	defer catch(&err)
	if c.Key != nil {
		key = c.Key(item)
	}
	if c.Group.Of != nil {
		group = c.Group.Of(item)
	}
	return key, group, nil
}
