package outbox

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/guard"
	"github.com/retrypipe/retrypipe/internal/instant"
	"github.com/retrypipe/retrypipe/internal/store"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

const (
	// The shortest waits that defaultBackoff allows then add up to more than a day.
	defaultMaxAttempts   = 600
	defaultMaxRetryAfter = day
	day                  = 24 * time.Hour
)

var defaultBackoff = strategy.Exponential(time.Second).Max(5 * time.Minute).Jitter(strategy.EqualJitter)

// validate reports the first setting that is bad, or that makes no sense here. putWith may be nil.
func validate[T any](c, putWith *stage.Config[T]) error {
	switch {
	case c.Journal != nil:
		return fmt.Errorf("Config.Journal is a %T; it must be nil, since the outbox is the journal", c.Journal)
	case c.Group.MaxBacklog != 0:
		return fmt.Errorf("Group.MaxBacklog is %d; it must be 0, since a stored backlog delays no other group", c.Group.MaxBacklog)
	case putWith == nil:
		return c.Validate()
	case c.Ordered && c.Group.Of != nil:
		return errors.New("Ordered and Group.Of are both set; in PostgreSQL there is no order across groups")
	}
	opened := storedSettings(putWith)
	for _, name := range storedSettings(c) {
		if !slices.Contains(opened, name) {
			return fmt.Errorf("%s is set, but was not in Open; Put must store what it says of each item", name)
		}
	}
	return c.Validate()
}

// storedSettings names the settings of c that make up an item's traits.
func storedSettings[T any](c *stage.Config[T]) (names []string) {
	for i, set := range []bool{c.Key != nil, c.Group.Of != nil, c.Priority != nil, c.NotBefore != nil, c.Deadline != nil, c.Ordered} {
		if set {
			names = append(names, []string{"Key", "Group.Of", "Priority", "NotBefore", "Deadline", "Ordered"}[i])
		}
	}
	return names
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
		c.Workers = cmp.Or(c.Workers, engine.DefaultAdaptiveWorkers)
	}
	if c.Group.Breaker != nil {
		b := *c.Group.Breaker
		b.MaxHold = cmp.Or(b.MaxHold, defaultMaxHold(p))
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

// ask returns what the user's functions say of an item, with its key and group as they are
// named, or their panic.
func ask[T any](c *stage.Config[T], item T) (t store.Traits, err error) {
	if p := guard.Try(func() {
		t.Key, t.Group, t.Priority = call(c.Key, item), call(c.Group.Of, item), call(c.Priority, item)
		t.NotBefore, t.Deadline = call(c.NotBefore, item), call(c.Deadline, item)
	}); p != nil {
		return store.Traits{}, (*stage.PanicError)(p)
	}
	return t, nil
}

func call[T, R any](setting func(T) R, item T) (result R) {
	if setting != nil {
		result = setting(item)
	}
	return result
}

// traitsOf is ask with tokens for the names.
func traitsOf[T any](c *stage.Config[T], item T) (store.Traits, error) {
	t, err := ask(c, item)
	if c.Ordered {
		t.Key = store.Token("")
	} else if t.Key != "" {
		t.Key = store.Token(t.Key)
	}
	if c.Group.Of != nil {
		t.Group = store.Token(t.Group)
	}
	return t, err
}
