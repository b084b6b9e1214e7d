package strategy

import (
	"math/rand/v2"
	"sync"
	"time"
)

// Attempt describes an attempt that has just failed.
type Attempt struct {
	// Number counts attempts from 1.
	Number int
	// RetriesLeft is what remains once the coming retry is reserved: 2, 1, then 0 when four attempts are allowed.
	RetriesLeft int
	// Err is the attempt's error.
	Err error
	// Key is the item's key, if its stage has one.
	Key string
	// Elapsed is the time since the first attempt began. It is read once for each failure.
	Elapsed time.Duration
	// Previous is the delay chosen after the attempt before this one; 0 at first.
	Previous time.Duration
	// Rand returns a number in [0, 1). Nil means math/rand/v2.
	Rand func() float64
}

// Strategy chooses the wait that follows a failed attempt. An error ends the retries.
// Delay may be called from many goroutines at once.
type Strategy interface {
	Delay(Attempt) (time.Duration, error)
}

// Func is a function used as a [Strategy].
type Func func(Attempt) (time.Duration, error)

// Delay calls f.
func (f Func) Delay(a Attempt) (time.Duration, error) { return f(a) }

// Seeded returns a source for [Attempt.Rand] that gives the same numbers for the same seed.
// It is safe for concurrent use.
func Seeded(seed uint64) func() float64 {
	var mu sync.Mutex
	source := rand.New(rand.NewPCG(seed, ^seed))
	return func() float64 {
		mu.Lock()
		defer mu.Unlock()
		return source.Float64()
	}
}

// draw returns a number in [0, 1), even from a source that breaks its contract.
func draw(source func() float64) float64 {
	const belowOne = 1 - 0x1p-53
	if source == nil {
		return rand.Float64()
	}
	switch r := source(); {
	case r >= 1:
		return belowOne
	case r > 0:
		return r
	default: // NaN too
		return 0
	}
}
