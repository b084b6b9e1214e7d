package breaker

import "time"

// The credit slows the calls to a service that fails most of them, but not all. Each
// success closes the breaker, so being open would not do that.
const (
	fullCredit = 10
	// With full credit, a call costs 1 if it fails as unavailable. The credit falls only
	// if more than two thirds of the calls do.
	earned = 2
	// From no credit until it is full again, each call costs 1 at its start. That is
	// the same balance, and lets no more calls run than there is credit.
	earnedWhenRationed = earned + 1
)

type credit struct {
	debt     int // fullCredit less the credit, so that the zero value is full
	rationed bool
}

// Rationed reports whether each call needs credit to start.
func (b *Breaker) Rationed() bool { return b.rationed }

// Start records that a call starts.
func (b *Breaker) Start(now time.Duration) {
	if b.rationed {
		b.addCredit(now, -1)
	}
}

// Refund takes back the Start of a call that was not made, or says nothing of the service.
func (b *Breaker) Refund(now time.Duration) {
	if b.rationed {
		b.addCredit(now, 1)
	}
}

// End records whether a call has failed as unavailable. untried says that it had an item with
// no new failure; the calls of the others say little, since those items may be bad.
func (b *Breaker) End(now time.Duration, unavailable, untried bool) {
	switch {
	case b.rationed && !unavailable:
		b.addCredit(now, earnedWhenRationed)
	case b.rationed || !untried:
	case unavailable:
		b.addCredit(now, -1)
	case b.debt > 0:
		b.addCredit(now, earned)
	}
}

func (b *Breaker) addCredit(now time.Duration, n int) {
	b.debt = min(max(b.debt-n, 0), fullCredit)
	switch {
	case b.debt == fullCredit:
		b.rationed = true
		b.Hold(now)
	case b.debt == 0 && b.rationed:
		b.rationed = false
		b.changes++
	}
}
