package strategy

import (
	"errors"
	"fmt"
	"math"
	"time"
)

// Backoff is a [Strategy] made of a curve, a cap and jitter. It is an immutable, comparable value: each
// method that sets something returns a copy. The zero value is invalid.
type Backoff struct {
	base   time.Duration
	limit  time.Duration // math.MaxInt64 unless capped
	spread time.Duration
	delays delayList // empty unless the curve is a schedule
	factor float64   // 0 unless the curve is exponential
	curve  curve
	jitter Jitter
	capped bool
	valid  bool // the result of check, stored because retry loops call Validate for every item
}

type curve uint8

const (
	fixed curve = iota + 1
	linear
	exponential
	fibonacci
	decorrelated
	swr
	schedule
)

const defaultFactor = 2

// Jitter randomises a delay, so that clients which failed together do not return together.
type Jitter uint8

// The kinds of jitter, for a delay d and a random r in [0, 1).
const (
	NoJitter    Jitter = iota // d
	FullJitter                // r·d
	EqualJitter               // d/2 + r·d/2
)

// Fixed waits d after every attempt.
func Fixed(d time.Duration) Backoff { return newBackoff(fixed, d) }

// Linear waits step·n after attempt n.
func Linear(step time.Duration) Backoff { return newBackoff(linear, step) }

// Exponential waits base·factor^(n-1) after attempt n. The factor is 2 unless [Backoff.Factor] sets it.
func Exponential(base time.Duration) Backoff { return newBackoff(exponential, base) }

// Fibonacci waits base times 1, 1, 2, 3, 5 and so on.
func Fibonacci(base time.Duration) Backoff { return newBackoff(fibonacci, base) }

// Decorrelated waits a uniformly random time from base to three times the previous delay, or three times
// base if that is more.
func Decorrelated(base time.Duration) Backoff { return newBackoff(decorrelated, base) }

// SWR waits floor((r+0.5)·2^min(n,8))·interval after attempt n, for a random r in [0, 1), as the JavaScript
// library SWR does.
func SWR(interval time.Duration) Backoff { return newBackoff(swr, interval) }

func newBackoff(c curve, base time.Duration) Backoff {
	b := Backoff{curve: c, base: base, limit: math.MaxInt64}
	if c == exponential {
		b.factor = defaultFactor
	}
	return b.checked()
}

// Factor sets the growth of an [Exponential] curve; other curves refuse it. It must be finite and at least 1.
func (b Backoff) Factor(f float64) Backoff {
	b.factor = f
	return b.checked()
}

// Max caps the delay at d. The cap applies before jitter, so capped delays stay spread out.
// There is no cap unless one is set; Max(0) is a cap of zero.
func (b Backoff) Max(d time.Duration) Backoff {
	b.limit, b.capped = d, true
	return b.checked()
}

// Jitter sets the kind of jitter. The default is [NoJitter].
func (b Backoff) Jitter(j Jitter) Backoff {
	b.jitter = j
	return b.checked()
}

// Spread adds a uniformly random time from 0 to d. Near the cap, the range slides down to stay under it.
func (b Backoff) Spread(d time.Duration) Backoff {
	b.spread = d
	return b.checked()
}

// Validate returns an error that names the first bad setting and its value, or nil.
func (b Backoff) Validate() error {
	if b.valid {
		return nil
	}
	return b.validationError()
}

func (b Backoff) validationError() error { return fmt.Errorf("strategy: %w", b.check()) }

// checked returns b with its valid field up to date.
func (b Backoff) checked() Backoff {
	b.valid = b.check() == nil
	return b
}

var errNoCurve = errors.New("the Backoff has no curve; start from one, such as Exponential or Fixed")

func (b Backoff) check() error {
	switch {
	case b.curve == 0:
		return errNoCurve
	case b.base < 0:
		return negative("the base delay", b.base)
	case b.limit < 0:
		return negative("Max", b.limit)
	case b.spread < 0:
		return negative("Spread", b.spread)
	case b.jitter > EqualJitter:
		return badSetting("Jitter", uint8(b.jitter), "NoJitter, FullJitter or EqualJitter")
	case b.curve != exponential && b.factor != 0:
		return badSetting("Factor", b.factor, "left unset, as the curve is not exponential")
	case b.curve == exponential && (!finite(b.factor) || b.factor < 1):
		return badSetting("Factor", b.factor, "finite and at least 1")
	case b.curve == schedule:
		return b.delays.check()
	}
	return nil
}

func negative(setting string, value any) error { return badSetting(setting, value, "0 or more") }

func badSetting(setting string, value any, rule string) error {
	return fmt.Errorf("%s is %v; it must be %s", setting, value, rule)
}

func finite(f float64) bool { return !math.IsNaN(f) && !math.IsInf(f, 0) }
