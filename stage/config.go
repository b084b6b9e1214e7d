package stage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/guard"
)

// DefaultMaxPending is 10,000, the value of an unset [Config.MaxPending].
const DefaultMaxPending = engine.DefaultMaxPending

// Config sets up a [Stage]. The zero value is one worker with the default policy.
type Config[In any] struct {
	// Name appears in errors, events and a pipeline's failures.
	Name string
	// Policy says whether and when an item is retried.
	Policy Policy
	// Workers is the number of calls at once. Zero means 1. [Stage.SetWorkers]
	// changes it later.
	Workers int
	// Adaptive makes the stage find how many calls to run at once, from their
	// failures and their latency. Workers is then a ceiling, 1,000 unless set. With
	// groups there is a limit for each group, so one slow host does not slow the rest.
	Adaptive bool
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
	// with the next, which runs before the items that arrived after it. The empty
	// string is no key.
	Key func(In) string
	// Dedupe lets a new item replace the one that is queued or waiting under
	// its key. It inherits that item's wait and position in the backoff, and has
	// its own MaxAttempts; if the item waits after [strategy.Again], it runs at
	// once. An item that arrives during a call becomes the key's one successor,
	// which a newer one replaces in turn; if the call fails, it counts as replaced
	// too. So old data never lands after new. A replaced item ends as Superseded,
	// which is not a failure.
	//
	// A full stage still takes a replacement, unless unread results pile up. Dedupe
	// needs Key, and is refused with Ordered.
	Dedupe bool
	// Priority orders the ready items of a group: a higher one always goes first, also
	// as a retry. The earlier items of its key inherit it, and are never passed. It is
	// asked on entry and after [strategy.Again]. A replacement keeps the higher of the two,
	// unless the old item waits after Again. So that an urgent item gets in, intake goes
	// on to MaxPending, and only one call at a time waits for the Quota.
	Priority func(In) int
	// NotBefore is asked on entry for the time before which no call of an item starts.
	// Zero means none. The later items of its key wait too. RetryNow does not shorten
	// the wait, and MaxElapsed starts after it. A replacement has its own.
	NotBefore func(In) time.Time
	// Deadline is asked on entry for the time after which no call of an item starts. Zero
	// means none. At that time the item ends as Expired wherever it waits, and it begins no
	// wait that would pass it. Its error matches context.DeadlineExceeded and that of its
	// last attempt. No running call is interrupted. A replacement has its own.
	Deadline func(In) time.Time
	// Group sets limits for each host or tenant.
	Group Grouping[In]
	// Gate pauses the stage. Nil means it is never paused.
	Gate *Gate
	// Breaker holds the stage's items through an outage. Nil means none, except
	// where a source would lose its backlog to an outage: after a pipeline's Ack, Commit,
	// Receive or ReadFile, and in natsretry.Run. There the stage gets a default breaker, for each
	// group if it has groups, unless this is [NoBreaker].
	Breaker *Breaker
	// Limiter paces the calls. Nil means no limit.
	Limiter Limiter
	// Quota paces the calls by the cost of their items, such as tokens a minute.
	Quota Quota[In]
	// Journal keeps progress across restarts. Nil means none.
	Journal Journal[In]
}

// Grouping shares a stage's workers among groups of items, which take turns. A
// group at its limit holds no worker and spends no attempt. So that every group
// gets its turn, intake goes on to MaxPending unless the reader is slow.
//
// A [strategy.RetryAfter] hint holds back the item's whole group, for at most
// MaxRetryAfter, even if the item gives up. Other groups go on, until a held
// group's backlog fills MaxPending; MaxBacklog prevents that. A group is forgotten
// once it has no items and its Every and hint have passed. It keeps an adaptive limit,
// and a breaker that has seen failures, for ten more minutes.
type Grouping[In any] struct {
	// Of names an item's group. Nil means there are no groups.
	Of func(In) string
	// Workers is the number of calls at once for one group. Zero means no limit.
	Workers int
	// Every is the least time between the starts of one group's calls.
	Every time.Duration
	// Breaker gives each group a [Breaker] of its own with these settings, on the
	// stage's clock. It is refused beside Config.Breaker.
	Breaker *BreakerConfig
	// MaxBacklog is the most items kept for a group while a hint or its breaker
	// holds it. The newest items past that, those it has and those that come, end at
	// once as Declined with [ErrGroupFull]. A replacement under Dedupe is never
	// refused. Zero means no limit.
	MaxBacklog int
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

// Quota paces calls by what their items cost. It is asked for each item of each
// attempt, and holds a worker as the [Limiter] does. That spends no attempt and none
// of AttemptTimeout. The gate, the breaker and a group's hint are checked again
// afterwards.
//
// If the limiter has a method Burst() int, a larger cost is waited for in parts. The
// wait ends with the stage, the item's own context or its Deadline, and the limiter sees no
// deadline. An error ends that item alone as CallbackFailed.
type Quota[In any] struct {
	// Cost measures an item. It is set exactly when Limiter is.
	Cost func(In) int
	// Limiter waits until a cost may be spent; *rate.Limiter is one.
	Limiter interface {
		WaitN(context.Context, int) error
	}
}

// Validate reports the first bad setting, by name. [Stage.Start] calls it.
func (c Config[In]) Validate() error { return c.named(c.validate()) }

func (c *Config[In]) validate() error {
	g, q := &c.Group, &c.Quota
	switch {
	case c.Dedupe && c.Ordered:
		return errors.New("Dedupe and Ordered are both set; a replacement has no place in the input order")
	case g.Breaker != nil && c.Breaker != nil && c.Breaker != NoBreaker:
		return errors.New("Breaker and Group.Breaker are both set; a call can go through only one breaker")
	case g.Breaker != nil && g.Breaker.Clock != nil && g.Breaker.Clock != c.Policy.Clock:
		return errors.New("Group.Breaker.Clock is set; the breakers of groups follow Policy.Clock")
	}
	return cmp.Or(
		guard.NotNegative("Workers", c.Workers),
		guard.NotNegative("MaxPending", c.MaxPending),
		guard.NotNegative("Grace", c.Grace),
		needs("Dedupe", c.Dedupe, "Key", c.Key != nil),
		guard.NotNil("Limiter", c.Limiter),
		guard.NotNil("Journal", c.Journal),
		guard.NotNegative("Group.Workers", g.Workers),
		guard.NotNegative("Group.Every", g.Every),
		guard.NotNegative("Group.MaxBacklog", g.MaxBacklog),
		needs("Group.Workers", g.Workers, "Group.Of", g.Of != nil),
		needs("Group.Every", g.Every, "Group.Of", g.Of != nil),
		needs("Group.MaxBacklog", g.MaxBacklog, "Group.Of", g.Of != nil),
		needs("Group.Breaker", g.Breaker != nil, "Group.Of", g.Of != nil),
		g.Breaker.validate("Group.Breaker"),
		guard.NotNil("Quota.Limiter", q.Limiter),
		needs("Quota.Cost", q.Cost != nil, "Quota.Limiter", q.Limiter != nil),
		needs("Quota.Limiter", q.Limiter != nil, "Quota.Cost", q.Cost != nil),
		c.Breaker.validate(),
		c.Policy.validate(),
	)
}

// needs refuses a setting that is on without the one that it depends on.
func needs[T bool | int | time.Duration](setting string, value T, other string, hasOther bool) error {
	if value == *new(T) || hasOther {
		return nil
	}
	return fmt.Errorf("%s is %s without %s; it needs one", setting, strings.Replace(fmt.Sprint(value), "true", "set", 1), other)
}

// wait waits for the cost of an item. A limiter would refuse more than its burst at once.
func (q *Quota[In]) wait(ctx context.Context, item In) error {
	cost := q.Cost(item)
	if limited, ok := q.Limiter.(interface{ Burst() int }); ok {
		for burst := limited.Burst(); burst > 0 && cost > burst; cost -= burst {
			if err := q.Limiter.WaitN(ctx, burst); err != nil {
				return err
			}
		}
	}
	return q.Limiter.WaitN(ctx, cost)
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

func (c *Config[In]) maxPending() int {
	return (&engine.Config{MaxPending: c.MaxPending}).PendingLimit()
}
