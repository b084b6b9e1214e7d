package strategy

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// BudgetConfig sets up a [Budget]. No field may be negative.
type BudgetConfig struct {
	// Ratio is the number of retries that one success earns; 0 means 0.1.
	Ratio float64
	// MinPerSecond is the number of retries earned each second even when nothing succeeds; 0 means 1.
	MinPerSecond float64
	// Burst is the most retries that can be saved up, and what a new budget holds; 0 means 10.
	Burst int
}

// Budget is a token bucket of retries, shared by any number of stages: successes earn retries, with a small
// floor per second. It sheds load and does not slow intake; to wait out an outage, use a breaker.
//
// Make one with [NewBudget]. A nil *Budget allows every retry.
type Budget struct {
	config   BudgetConfig
	err      error // what is wrong with config; if set, capacity is 0
	capacity int64
	earned   int64        // what one success adds to the balance
	balance  atomic.Int64 // from 0 to capacity; it is reduced only while mu is held

	mu       sync.Mutex
	refilled time.Time // the latest time that Withdraw has seen
	owed     float64   // the fraction of a unit left over from the last refill
}

const (
	// token is one retry. Balances are whole billionths of it, so that ten deposits of 0.1 make exactly one.
	token = 1e9
	// maxBurst keeps a balance within an int64.
	maxBurst = math.MaxInt32
)

// NewBudget returns a full budget. One with bad settings allows no retry, and its Validate says why.
func NewBudget(c BudgetConfig) *Budget {
	c = BudgetConfig{Ratio: cmp.Or(c.Ratio, 0.1), MinPerSecond: cmp.Or(c.MinPerSecond, 1), Burst: cmp.Or(c.Burst, 10)}
	b := &Budget{config: c}
	if err := c.check(); err != nil {
		b.err = fmt.Errorf("strategy: budget: %w", err)
		return b
	}
	b.capacity = int64(min(c.Burst, maxBurst)) * token
	b.earned = int64(min(math.Ceil(c.Ratio*token), float64(b.capacity)))
	b.balance.Store(b.capacity)
	return b
}

func (c BudgetConfig) check() error {
	if c.Burst < 0 {
		return negative("Burst", c.Burst)
	}
	return cmp.Or(checkRate("Ratio", c.Ratio), checkRate("MinPerSecond", c.MinPerSecond))
}

func checkRate(setting string, rate float64) error {
	if !finite(rate) || rate < 0 {
		return badSetting(setting, rate, "finite and 0 or more")
	}
	return nil
}

var errZeroBudget = errors.New("strategy: the Budget is a zero value; make it with NewBudget")

// Validate returns an error that names the first bad setting and its value, or nil.
func (b *Budget) Validate() error {
	if b == nil || b.capacity > 0 {
		return nil
	}
	return cmp.Or(b.err, errZeroBudget)
}

// Fresh returns a full budget with b's settings, which shares nothing with b.
func (b *Budget) Fresh() *Budget {
	if b == nil || b.capacity == 0 { // such a budget has no state
		return b
	}
	return NewBudget(b.config)
}

// Deposit records one success.
func (b *Budget) Deposit() {
	if b != nil {
		b.add(b.earned)
	}
}

// Withdraw takes one retry from the budget at time now, and reports whether there was one.
func (b *Budget) Withdraw(now time.Time) bool {
	if b == nil || b.capacity == 0 {
		return b == nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if now.After(b.refilled) {
		// Nanoseconds times tokens a second are billionths of a token.
		due := min(b.owed+float64(now.Sub(b.refilled))*b.config.MinPerSecond, float64(b.capacity))
		b.add(int64(due))
		b.refilled, b.owed = now, due-math.Floor(due)
	}
	if b.balance.Load() < token {
		return false
	}
	b.balance.Add(-token)
	return true
}

// add raises the balance, up to the capacity. It writes nothing to a full budget, so that goroutines do not
// compete for the balance while all calls succeed.
func (b *Budget) add(units int64) {
	for old := b.balance.Load(); old < b.capacity; old = b.balance.Load() {
		if b.balance.CompareAndSwap(old, min(old+units, b.capacity)) {
			return
		}
	}
}
