package stage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"
)

// DefaultMaxPending is the value of an unset [Config.MaxPending].
const DefaultMaxPending = 10_000

// Config sets up a [Stage]. The zero value is one worker with the default policy.
type Config[In any] struct {
	// Name appears in errors, events and a pipeline's failures.
	Name string
	// Policy says whether and when an item is retried.
	Policy Policy
	// Workers is the number of calls at once. Zero means 1.
	Workers int
	// MaxPending is the number of items held, in any state; when it is reached,
	// intake waits. Zero means 10,000.
	MaxPending int
	// Grace is how long running calls keep their context after a cancellation.
	// Zero means not at all.
	Grace time.Duration
	// Ordered makes results, failures too, leave in input order.
	Ordered bool
	// Key names what an item is about. Calls for one key never overlap, and
	// keep arrival order across retries. When an item gives up, its key goes on
	// with the next. The empty string is no key.
	Key func(In) string
	// Dedupe lets a new item replace the one that is queued or waiting under
	// its key. It keeps that item's due time and starts at attempt 1. An item
	// that arrives during a call becomes the key's one successor, which a newer
	// one replaces in turn; if the call fails, it counts as replaced too, and
	// the successor waits out its delay or hint. So old data never lands after
	// new. A replaced item ends as Superseded, which is not a failure.
	//
	// Taking in a replacement needs one free slot of MaxPending. Dedupe needs
	// Key, and is refused with Ordered.
	Dedupe bool
	// Group sets limits for each host or tenant.
	Group Grouping[In]
	// Gate pauses the stage. Nil means it is never paused.
	Gate *Gate
	// Breaker holds the stage while its calls keep failing. Nil means none.
	Breaker *Breaker
	// Limiter paces the calls. Nil means no limit.
	Limiter Limiter
	// Journal keeps progress across restarts. Nil means none.
	Journal Journal[In]
}

// Grouping shares a stage's workers among groups of items, which take turns. A
// group at its limit holds no worker and spends no attempt.
//
// A [strategy.RetryAfter] hint holds back the item's whole group, for at most
// MaxRetryAfter, even if the item gives up. Other groups go on, until a held
// group's backlog fills MaxPending. A group is forgotten once it has no items
// and its Every and hint have passed.
type Grouping[In any] struct {
	// Of names an item's group. Nil means there are no groups.
	Of func(In) string
	// Workers is the number of calls at once for one group. Zero means no limit.
	Workers int
	// Every is the least time between the starts of one group's calls.
	Every time.Duration
}

// Limiter paces calls; *rate.Limiter from golang.org/x/time is one.
//
// It is asked once for each call, when the gate and the breaker are open. They
// are checked again afterwards, and a token obtained during a hold is thrown
// away; otherwise every worker would fire at once when the hold ends. The context
// has the stage's cancellation but not its deadline, on which rate.Limiter would
// fail early. An error ends the items of the next call as CallbackFailed.
// AttemptTimeout starts after Wait returns.
type Limiter interface {
	Wait(context.Context) error
}

// Validate reports the first bad setting, by name. [Stage.Start] calls it.
func (c Config[In]) Validate() error { return c.named(c.validate()) }

func (c *Config[In]) validate() error {
	switch {
	case c.Workers < 0:
		return negative("Workers", c.Workers)
	case c.MaxPending < 0:
		return negative("MaxPending", c.MaxPending)
	case c.Grace < 0:
		return negative("Grace", c.Grace)
	case c.Dedupe && c.Key == nil:
		return errors.New("Dedupe is set without Key; it needs one")
	case c.Dedupe && c.Ordered:
		return errors.New("Dedupe and Ordered are both set; a replacement has no place in the input order")
	case c.Group.Workers < 0:
		return negative("Group.Workers", c.Group.Workers)
	case c.Group.Every < 0:
		return negative("Group.Every", c.Group.Every)
	case c.Group.Of == nil && c.Group.Workers > 0:
		return fmt.Errorf("Group.Workers is %d without Group.Of; it needs one", c.Group.Workers)
	case c.Group.Of == nil && c.Group.Every > 0:
		return fmt.Errorf("Group.Every is %v without Group.Of; it needs one", c.Group.Every)
	case c.Breaker != nil && c.Breaker.invalid != nil:
		return c.Breaker.invalid
	}
	return c.Policy.validate()
}

// named puts the stage's name before err, if there is one.
func (c *Config[In]) named(err error) error {
	switch {
	case err == nil:
		return nil
	case c.Name == "":
		return fmt.Errorf("stage: %w", err)
	}
	return fmt.Errorf("stage %q: %w", c.Name, err)
}

// maxPending stops short of the number of items that slab IDs can name.
func (c *Config[In]) maxPending() int {
	return min(cmp.Or(c.MaxPending, DefaultMaxPending), math.MaxInt32)
}

func (c *Config[In]) workers() int { return min(max(c.Workers, 1), c.maxPending()) }
