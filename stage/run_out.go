package stage

import (
	"errors"
	"maps"
	"slices"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/port"
	"github.com/retrypipe/retrypipe/internal/wakeup"
)

const (
	// resultBuffer is how many results a reader may have that no longer count as
	// held. Where MaxPending is tight, it is there to bound memory, so there are fewer.
	resultBuffer   = 128
	tightLimit     = 256
	mostPerReceive = 1024
)

// outlet carries results to the one reader, in two slices that change places.
type outlet[In, Out any] struct {
	results      []Result[In, Out]
	resultTags   []port.Tag
	oversized    bool // the slices date from before a trim
	readerWaits  bool
	readerSignal wakeup.Signal

	// The rest belongs to the reader, except while it waits.
	reading       []Result[In, Out]
	readingTags   []port.Tag
	next          int // in reading
	lent          int // by the last Receive
	releasedAhead int // of those
}

// collect turns the engine's finished items into results.
func (r *run[In, Out]) collect() {
	o, finished := &r.outlet, r.engine.Finished()
	for i := range finished {
		switch f := &finished[i]; {
		case r.use == throughCalls || r.use == throughMap:
			r.answer(f)
		case f.Reason == engine.Recalled: // It has no result.
			r.takeTag(f.ID)
			r.takeResult(new(Result[In, Out]), f)
			r.engine.Release(1)
		default:
			n := len(o.results)
			o.results = slices.Grow(o.results, len(finished)-i)[:n+1] // Its spare capacity is zero.
			r.takeResult(&o.results[n], f)
			if r.options.Tagged {
				o.resultTags = append(o.resultTags, r.takeTag(f.ID))
			}
		}
	}
	r.engine.ClearFinished()
	if r.engine.ShouldTrim() {
		r.trim()
	}
}

// extend adds n zero elements to s, whose spare capacity must be zero.
func extend[T any](s []T, n int) []T {
	return slices.Grow(s, n)[:len(s)+n]
}

// takeResult fills in the zero result with what the shell has for f, and forgets that.
func (r *run[In, Out]) takeResult(result *Result[In, Out], f *engine.Finished) {
	s := r.slots.Get(f.ID)
	var own *ownContext
	if r.hasOwnContexts() {
		own = r.disown(f.ID)
	}
	result.Input, result.Attempts, result.Outcome = s.input, int(f.Attempts), f.Outcome
	if f.Outcome == hooks.Succeeded {
		result.Value = r.values.Take(f.ID)
	} else {
		result.Err = r.explain(f.Reason, s.err, own)
		r.stopped = r.stopped || f.Reason == engine.Stopped // A worker may see the stop before the engine does.
	}
	*s = slot[In]{}
}

// explain returns the error of an item that ends for the given reason. err is that
// of its last attempt or nil; for Decided it is the answer.
func (r *run[In, Out]) explain(why engine.Reason, err error, own *ownContext) error {
	switch why {
	case engine.Stopped:
		if err == nil && !errors.Is(r.stopError(), ErrWithdrawn) {
			return r.stopError()
		}
		return &stoppedError{interrupted(r.stopError(), err)}
	case engine.Withdrawn:
		return interrupted(ErrWithdrawn, err)
	case engine.ContextEnded:
		if own.Users.caller != nil {
			return canceled(own.Context, err)
		}
		return port.OwnContextError{Err: canceled(own.Context, err)}
	case engine.Superseded:
		return ErrSuperseded
	case engine.NoAttempts:
		return ErrNoAttempts
	case engine.BreakerOpen:
		return interrupted(ErrBreakerOpen, err)
	case engine.TooLate:
		return interrupted(errNoTimeToCall, err)
	case engine.PastDeadline:
		return interrupted(ErrDeadline, err)
	case engine.GroupFull:
		return interrupted(ErrGroupFull, err)
	}
	return err
}

// trim gives back the memory of a past peak.
func (r *run[In, Out]) trim() {
	r.engine.Trim(r.freshNow())
	r.outlet.oversized = true
	if r.outlet.readerWaits && len(r.outlet.results) == 0 {
		r.swapResults()
	}
	inUse := r.engine.InUse
	r.slots.Trim(inUse)
	r.values.Trim(inUse)
	r.tags.Trim(inUse)
	r.ownContexts.owners.Trim(inUse)
	r.ownContexts.siblings.Trim(inUse)
	if r.byTag != nil {
		r.byTag = maps.Collect(maps.All(r.byTag))
	}
	r.ownContexts.watches.Trim()
}

// Receive implements port.Port.
func (r *run[In, Out]) Receive() ([]Result[In, Out], []port.Tag) {
	most, ahead := mostPerReceive, resultBuffer
	if limit := r.config.maxPending(); limit <= tightLimit {
		most = max(limit/16, 1)
		ahead = most
	}
	results := r.nextResults(r.outlet.lent, ahead)
	r.outlet.lent = min(len(results), most)
	if !r.options.Tagged {
		return results[:r.outlet.lent], nil
	}
	return results[:r.outlet.lent], r.outlet.readingTags[r.outlet.next : r.outlet.next+r.outlet.lent]
}

// nextResults says that the reader is done with its first read results, and waits
// until it has more. Up to ahead of those stop counting as held at once. It returns
// none once the run has ended.
func (r *run[In, Out]) nextResults(read, ahead int) []Result[In, Out] {
	clear(r.outlet.reading[r.outlet.next : r.outlet.next+read])
	if r.options.Tagged {
		clear(r.outlet.readingTags[r.outlet.next : r.outlet.next+read])
	}
	r.outlet.next += read

	r.lock()
	r.engine.Release(read - r.outlet.releasedAhead)
	for r.outlet.next == len(r.outlet.reading) {
		r.swapResults()
		if len(r.outlet.reading) > 0 || r.ended {
			break
		}
		r.outlet.readerWaits = true
		r.unlock()
		<-r.outlet.readerSignal
		r.lock()
	}
	unread := r.outlet.reading[r.outlet.next:]
	r.outlet.releasedAhead = min(len(unread), ahead)
	r.engine.Release(r.outlet.releasedAhead)
	r.unlock()

	if len(unread) == 0 {
		r.awaitEnd()
	}
	return unread
}

// swapResults gives the reader, which has read all, the new results.
func (r *run[In, Out]) swapResults() {
	if r.outlet.oversized && len(r.outlet.results) == 0 {
		r.outlet.oversized, r.outlet.reading, r.outlet.readingTags, r.outlet.results, r.outlet.resultTags = false, nil, nil, nil, nil
	}
	r.outlet.reading, r.outlet.results = r.outlet.results, r.outlet.reading[:0]
	r.outlet.readingTags, r.outlet.resultTags = r.outlet.resultTags, r.outlet.readingTags[:0]
	r.outlet.next = 0
}
