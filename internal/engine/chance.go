package engine

import (
	"math"
	"time"
)

// A service that fails many calls, but not all, keeps its breaker closed, and would use up
// the attempts of much of a backlog. So an item is retried past MaxAttempts for as long as a
// healthy item might have failed that often by chance.

const (
	unlikely     = 1e-6 // the share of healthy items that may give up
	manyFailures = 0.1  // for each success; below this, no attempts are added

	recentItems, recentCalls = 64, 8 // the mean covers about this many, whichever is more
	peakLasts                = 10 * time.Second
)

// failureRate is how many times items have lately failed before their success. Only items
// that succeed count, so bad items do not make a service look unreliable.
type failureRate struct {
	mean float64
	// Fresh items and retries come in bursts, between which the mean swings.
	peak   float64
	peakAt time.Duration
	// mostAttempts is the most that an item has needed since the peak was last low.
	mostAttempts int32
}

// noteFailuresBefore adds j, which has succeeded, to r.
func (e *Engine) noteFailuresBefore(r *failureRate, c *Call, j *Job, it *item) {
	span, attempts := recentItems, max(j.Attempts-j.Probes, 1)
	if e.batched() {
		span = max(span, recentCalls*len(c.Jobs))
	}
	r.mean += (float64(attempts-1) - r.mean) / float64(span)
	if r.mean < unlikely {
		r.mean = 0
	}
	peakIsOld := e.now-r.peakAt > peakLasts
	if peakIsOld && r.mean < manyFailures {
		r.mostAttempts = 0
	}
	if peakIsOld || r.mean >= r.peak {
		r.peak, r.peakAt = r.mean, e.now
	}
	if !it.has(failedTogether) { // Under Isolate, that may be the fault of another item.
		r.mostAttempts = max(r.mostAttempts, attempts)
	}
}

// MayBeUnlucky is asked when the last attempt of j has failed, and is not excused. It
// reports whether the item is to be retried all the same. besideSuccess says that
// another item of its batch has succeeded.
func (e *Engine) MayBeUnlucky(j *Job, besideSuccess bool) bool {
	gd := e.guardOf(e.groupOf(j.ID))
	if gd == nil || e.config.MaxAttempts < DefaultMaxAttempts || e.config.Shed != ShedNever {
		return false
	}
	r, it, attempts := &gd.failures, e.items.Get(j.ID), j.Attempts-j.Probes
	upToDate := besideSuccess || gd.SucceededAfter(e.peekRecord(j.ID, it).blameAfter) || e.now-r.peakAt <= 2*peakLasts
	switch {
	case r.peak < manyFailures, !upToDate, e.now-j.Began >= e.maxHold(gd):
		return false
	case j.inBatch && !besideSuccess:
		return false // Isolate halves the batch first.
	case it.has(failedTogether):
		return true // This was its first failure of its own.
	}
	// Where each item fails only once or twice, more attempts would only delay the bad ones.
	return attempts < 2*r.mostAttempts && math.Pow(r.peak/(1+r.peak), float64(attempts)) > unlikely
}
