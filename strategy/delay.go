package strategy

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"time"
)

// ErrOverflow is matched by the error of a [Backoff] with no cap whose delay no longer fits a time.Duration.
var ErrOverflow = errors.New("strategy: the delay overflows time.Duration")

// The curves count nanoseconds in a uint64 and saturate at tooLong, so overflow is looked for once, at the end.
const tooLong = 1 << 63

// Delay returns the wait after attempt a. If that is too long for a time.Duration it returns the cap, or
// without one an error that matches both [ErrOverflow] and a.Err. An invalid Backoff returns Validate's error.
func (b Backoff) Delay(a Attempt) (time.Duration, error) {
	if !b.valid {
		return 0, b.validationError()
	}
	d, n, limit := uint64(b.base), uint64(max(a.Number, 1)), uint64(b.limit)
	if b.curve == schedule {
		d = uint64(b.delays.after(a.Number))
	} else if d > 0 {
		switch b.curve {
		case linear:
			d = times(d, n)
		case exponential:
			d = grow(d, b.factor, n-1)
		case fibonacci:
			d = times(d, fibonacciNumbers[min(n, uint64(len(fibonacciNumbers)-1))])
		case decorrelated:
			widest := 3*float64(max(a.Previous, b.base)) - float64(d)
			d += saturate(draw(a.Rand) * widest)
		case swr:
			steps := 1 << min(n, 8)
			d = times(d, randomUpTo(uint64(steps), a.Rand)+uint64(steps/2))
		}
	}
	if d > limit {
		if !b.capped {
			return 0, overflow(a.Number, a.Err)
		}
		d = limit
	}

	switch b.jitter {
	case FullJitter:
		d = randomUpTo(d, a.Rand)
	case EqualJitter:
		d = d/2 + randomUpTo(d-d/2, a.Rand)
	}

	if b.spread > 0 {
		spread := min(uint64(b.spread), limit)
		if b.capped {
			d = min(d, limit-spread)
		}
		d += randomUpTo(spread, a.Rand)
		if d > limit {
			return 0, overflow(a.Number, a.Err)
		}
	}
	return time.Duration(d), nil
}

func overflow(attempt int, cause error) error {
	err := fmt.Errorf("%w after attempt %d, as no Max is set", ErrOverflow, attempt)
	if cause == nil {
		return err
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// randomUpTo returns a uniformly random number from 0 to d. d must be below tooLong.
func randomUpTo(d uint64, source func() float64) uint64 {
	return min(d, uint64(int64(draw(source)*float64(int64(d)))))
}

// times returns d·n, or tooLong if that is less.
func times(d, n uint64) uint64 {
	high, low := bits.Mul64(d, n)
	if high != 0 {
		return tooLong
	}
	return min(low, tooLong)
}

// grow returns d·factor^n.
func grow(d uint64, factor float64, n uint64) uint64 {
	if factor == defaultFactor {
		return times(d, 1<<min(n, 63))
	}
	if n == 0 || factor == 1 {
		return d
	}
	// n is a whole number, so repeated squaring can replace math.Pow. See BenchmarkDelay.
	product := float64(d)
	for ; n > 0; n >>= 1 {
		if n&1 == 1 {
			product *= factor
		}
		factor *= factor
	}
	return saturate(math.RoundToEven(product))
}

func saturate(nanoseconds float64) uint64 {
	if nanoseconds >= tooLong {
		return tooLong
	}
	return uint64(int64(nanoseconds))
}

// fibonacciNumbers ends with the first one that overflows any base.
var fibonacciNumbers = func() (f [94]uint64) {
	f[1] = 1
	for i := 2; i < len(f); i++ {
		f[i] = f[i-1] + f[i-2]
	}
	return f
}()
