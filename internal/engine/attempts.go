package engine

import (
	"cmp"
	"time"

	"github.com/retrypipe/retrypipe/internal/instant"
)

// This file decides what follows a failure, as far as attempts go. The driver then asks
// the user's policy, which may still end the item.

// Next is what follows a call that has left its item unfinished.
type Next uint8

// The next steps.
const (
	NextRetry  Next = iota // after the strategy's next delay
	NextRepeat             // after the same delay as before, since the attempt was extra
	NextHold               // no attempts are left; after the same delay, a breaker holds it
	NextHalve              // no attempts are left, but the fault may be another item's of the batch
	NextGiveUp             // it is Exhausted
	NextAgain              // it has not failed, and starts over; see Job.StartOver
)

// history is kept for an item unless each of its attempts has counted, and was
// followed by one delay of the strategy.
type history struct {
	uncounted, backoffs int32
	hintPart            time.Duration // of item.previous
	firstHint           time.Duration // when it first failed with a hint
}

// NeedsState reports whether Judge would use the engine's state for j. If not for any of
// its jobs, Judge may run at the same time as other methods.
func (e *Engine) NeedsState(j *Job) bool {
	return j.Hinted || j.extra || (e.outages.holdsItems && (e.config.Park || e.outOfAttempts(&j.Progress)))
}

// Judge sets Next for those of c.Jobs[from:to] that have failed. For NextRepeat and
// NextHold it sets Delay too, without any hint. The driver has set Err, Unavailable and
// Hinted, and for a batch all the successes and FailedWhole.
func (e *Engine) Judge(c *Call, from, to int) {
	sawSuccesses := !e.batched()
	for i := from; i < to; i++ {
		switch j := &c.Jobs[i]; {
		case !j.Failed():
		case e.NeedsState(j):
			if !sawSuccesses && e.outages.enabled {
				sawSuccesses = true
				e.recordSuccesses(c, c.Jobs)
			}
			e.judge(c, j)
		case e.outOfAttempts(&j.Progress):
			j.Next = NextGiveUp
		}
	}
}

func (e *Engine) judge(c *Call, j *Job) {
	it := e.items.Get(j.ID)
	h := e.historyOf(j.ID, it)
	if j.extra || (j.Hinted && e.hintIsFree(c.group, h.firstHint)) {
		j.Uncounted++
	}
	blamed := false
	if e.outages.holdsItems {
		j.Strikes, blamed = e.strikesAfter(c, j, it)
	}
	switch out := e.outOfAttempts(&j.Progress); {
	case !out && j.extra:
		j.Next, j.Delay = NextRepeat, j.Previous-h.hintPart
	case !out:
	case !e.outages.holdsItems:
		j.Next = NextGiveUp
	case c.FailedWhole && !j.Hinted && (blamed || !j.Unavailable):
		j.Next = NextHalve
	case blamed:
		j.Next = NextGiveUp
	default:
		j.Next, j.Delay = NextHold, j.Previous-h.hintPart
		j.Uncounted = j.Attempts - int32(e.config.MaxAttempts)
	}
}

func (e *Engine) outOfAttempts(p *Progress) bool {
	return int(p.Attempts-p.Uncounted) >= e.config.MaxAttempts && e.config.MaxAttempts != Unlimited
}

func (e *Engine) historyOf(id ID, it *item) history {
	if it.has(hasHistory) {
		return *e.histories.At(id)
	}
	return history{backoffs: it.attempts - int32(count(it.state == running))}
}

func (e *Engine) setHistory(id ID, it *item, h history) {
	if it.has(hasHistory) || h != (history{backoffs: it.attempts}) {
		it.marks |= hasHistory
		*e.histories.At(id) = h
	}
}

// keepProgress stores what a failed call has changed.
func (e *Engine) keepProgress(j *Job, it *item) {
	h := e.historyOf(j.ID, it)
	h.uncounted, h.backoffs, it.previous = j.Uncounted, j.Backoffs, j.Previous
	if j.Next == NextRetry {
		h.hintPart = j.Hint
	}
	if j.Hinted {
		h.firstHint = cmp.Or(h.firstHint, e.now)
	}
	e.setHistory(j.ID, it, h)
	it.marks &^= extraAttempt
}

const (
	// freeHintsLast is how long hints cost no attempt, where no breaker's MaxHold ends them.
	freeHintsLast = 15 * time.Minute
	// After so many hinted calls in a row, a stage without groups pauses. The pause is
	// short, since the items may go to many services, of which only one is busy.
	hintsBeforePause = 5
	longestHintPause = time.Second
)

func (e *Engine) hintIsFree(g *group, firstHint time.Duration) bool {
	if e.config.Callers || e.config.MaxAttempts == 1 {
		return false
	}
	return e.outages.holdsItems || e.hintedInVain(g, firstHint) < freeHintsLast
}

// hintedInVain returns how long an item has had hints, while obeying them has not let
// any item of its group succeed.
func (e *Engine) hintedInVain(g *group, firstHint time.Duration) time.Duration {
	if firstHint == 0 {
		return 0
	}
	return e.now - max(firstHint, g.hintedSuccessAt)
}

// noteSuccess is told of each item that has succeeded, or said Again.
func (e *Engine) noteSuccess(g *group, id ID, it *item) {
	g.hintsInARow = 0
	if it.has(hasHistory) && e.histories.At(id).firstHint != 0 {
		g.hintedSuccessAt = e.now
	}
}

// pauseAfterHints is told of each call that has failed with a hint, and had no success.
func (e *Engine) pauseAfterHints(g *group, hint time.Duration) {
	g.hintsInARow++
	// An adaptive limit slows the calls by itself, and a pause would hide the rate that the service takes.
	if g.hintsInARow >= hintsBeforePause && !e.config.Grouped && !e.config.Callers && !e.config.Adaptive {
		g.hintEnd = max(g.hintEnd, instant.After(e.now, min(hint, longestHintPause)))
	}
}
