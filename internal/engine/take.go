package engine

import (
	"math"
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/breaker"
	"github.com/retrypipe/retrypipe/internal/instant"
	"github.com/retrypipe/retrypipe/internal/limit"
)

// Call is the work that a worker has taken. In a batch stage it is one call of the
// user's function. Otherwise each job is a call of its own, and several jobs are a
// series, to be called one after another.
//
// The engine fills it in, the driver adds what came of each job, and Settle empties it.
type Call struct {
	Jobs []Job
	// Probe reports that the call is a breaker's probe. It has one job.
	Probe bool
	// Tolerance is how many failures in a row may open the breaker.
	Tolerance int
	// FailedWhole is set by the driver if one error has failed several jobs of a batch.
	FailedWhole bool

	settled, kept int // Jobs[settled:kept] are still running
	group         *group
	started       breaker.Mark
	halves        uint32 // names the halves of this batch, once it has any
	verdicts      [verdicts]int
	onlySlow      int // its jobs with OnlySlow
	hasNewFailure bool
	longestHint   time.Duration
	permit        limit.Permit
}

// Job is one item of a call.
type Job struct {
	ID ID
	// Progress counts this attempt. The driver may set Began, and the Wait by StartWait.
	Progress
	// RanAlone reports that the item was resumed as running.
	RanAlone bool
	extra    bool // RetryNow has brought it forward

	// The driver fills in the rest.

	Outcome hooks.Outcome // Pending for another attempt
	Reason  Reason
	Verdict Verdict
	// OnlySlow says that an Unhealthy call was cut off at little more than the usual latency.
	OnlySlow bool
	// Unspent takes the attempt back: it was not made, or is to be made again.
	Unspent bool
	// Unavailable and Hinted say what kind of error Err is. A hint may be zero.
	Unavailable, Hinted bool
	// Next is set by [Engine.Judge] or [Job.StartOver].
	Next Next
	// Half is 1 or 2 if the batch is to be called again in halves. It needs Unspent.
	Half uint8
	// Delay is the wait before the next attempt, and Hint the part of it that a server asked for.
	Delay, Hint time.Duration
	// Err is the error of the call. The breaker keeps the latest, for operators.
	Err error
}

// Verdict is what a job says of the service.
type Verdict uint8

// The verdicts.
const (
	NoVerdict Verdict = iota // it was not called, or was cut short
	Healthy                  // it succeeded
	Unhealthy                // it failed by an error that can be the service's fault
	BadItem                  // it failed by its own fault
	verdicts
)

// Failed reports whether the call of j has failed, and nothing has ended its item yet.
func (j *Job) Failed() bool { return j.Err != nil && j.Outcome == hooks.Pending && !j.Unspent }

// SetDelay sets the wait that follows a failure, with its hint.
func (j *Job) SetDelay(d time.Duration) {
	j.Delay = d
	if j.Next == NextRetry {
		j.Previous = d
		j.Backoffs += int32(count(j.Backoffs < math.MaxInt32))
	}
}

// StartWait sets the wait that Delay and Hint ask for. If the driver does not,
// Settle does.
func (j *Job) StartWait(now time.Duration) {
	j.Due = instant.After(now, max(j.Delay, j.Hint))
	if j.Hint > 0 {
		j.HintEnd = instant.After(now, j.Hint)
	}
	if j.Began == 0 {
		j.Began = now
	}
}

// Take fills the empty c with the next call, and reports whether one may start. It
// makes a series of up to most jobs, where the settings allow one.
func (e *Engine) Take(c *Call, most int) bool {
	if e.Startable() == 0 {
		return false
	}
	probe, g := e.stageProbe(), e.nextGroup()
	if probe == 0 && g.guard != nil && g.guard.claim == hasSlot {
		probe = e.pickProbe(g.guard, g)
	}
	switch {
	case probe != 0:
		g = e.groupOf(probe)
		e.takeProbe(c, g, probe)
	case g.ready.alone.Len() > 0:
		e.takeTurn(c, g, g.ready.alone.Front())
	case e.batched():
		e.fillBatch(c, g)
	default:
		if !e.shortcuts.Series || (g.limit != nil && g.limit.IsPaced()) || e.guardOf(g).rationed() {
			most = 1
		}
		if !e.keys.used() {
			e.takeInTurn(c, g, most)
		} else {
			e.takeKeyedSeries(c, g, most)
		}
	}

	c.group, c.kept = g, len(c.Jobs)
	e.runsAlone = c.Jobs[0].RanAlone
	e.attempts += int64(len(c.Jobs))
	e.calls++
	g.calls++
	if every := e.config.GroupEvery; every > 0 {
		g.nextStart = instant.After(e.now, every)
		if e.config.LateStart {
			g.starting = c
		}
	}
	if e.config.Quota && e.config.Prioritized {
		e.inQuota = c
	}
	if e.config.Grouped {
		e.unlistGroup(g) // Its next turn comes after the others'.
	}
	e.touch(g)
	if g.limit != nil {
		c.permit = g.limit.Start(e.now)
	}
	e.startOutageCall(c)
	return true
}

// addJob adds an item that is in no list to c, and counts its attempt.
func (e *Engine) addJob(c *Call, id ID) {
	it := e.items.Get(id)
	j := e.newJob(c, id, it)
	if it.attempts < math.MaxInt32 {
		it.attempts++
	}
	j.Attempts = it.attempts
	e.move(it, running)
	if e.config.ReportAll {
		e.awaitEndings(id)
	}
}

func (e *Engine) newJob(c *Call, id ID, it *item) *Job {
	// Spare capacity is zero. Appending a value would build it and then copy it.
	n := len(c.Jobs)
	c.Jobs = slices.Grow(c.Jobs, 1)[:n+1]
	j := &c.Jobs[n]
	j.ID, j.Attempts, j.Backoffs, j.Began, j.Previous = id, it.attempts, it.attempts, it.began, it.previous
	if it.has(mustRunAlone | hasHistory | extraAttempt) {
		h := e.historyOf(id, it)
		j.RanAlone, j.extra, j.Uncounted, j.Backoffs = it.has(mustRunAlone), it.has(extraAttempt), h.uncounted, h.backoffs
	}
	return j
}

// Return takes back the jobs of a series from index n on. They were not called,
// and keep their turn.
func (e *Engine) Return(c *Call, n int) {
	if c.kept > n {
		defer c.group.ready.resumeTurns(e.items.Get(c.Jobs[n-1].ID).attempts > 1)
	}
	for ; c.kept > n; c.kept-- {
		id := c.Jobs[c.kept-1].ID
		it := e.items.Get(id)
		it.attempts--
		it.marks &^= skipBackoff
		e.attempts--
		e.links.SetTime(id, 0)
		e.pushFront(id, it)
	}
}
