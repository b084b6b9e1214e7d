package stage

import (
	"maps"
	"slices"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/door"
	"github.com/retrypipe/retrypipe/internal/engine"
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
	results      []door.Result[In, Out]
	resultTags   []door.Tag
	oversized    bool // the slices date from before a trim
	readerWaits  bool
	readerSignal chan struct{}

	// The rest belongs to the reader, except while it waits.
	reading       []door.Result[In, Out]
	readingTags   []door.Tag
	next          int // in reading
	lent          int // by the last Receive
	releasedAhead int // of those
}

func (r *run[In, Out]) initOutlet() {
	if r.use == throughCalls {
		return
	}
	r.readerSignal = make(chan struct{}, 1)
	if r.use == throughChannels {
		buffer := resultBuffer
		if r.MaxPending() <= tightLimit {
			buffer = 0
		}
		r.out = make(chan Result[In, Out], buffer)
	}
}

// collect turns the engine's finished items into results.
func (r *run[In, Out]) collect() {
	finished := r.engine.Finished()
	if len(finished) > 0 {
		if r.use == throughCalls {
			r.answerCallers(finished)
		} else {
			r.queueResults(finished)
		}
		r.engine.ClearFinished()
	}
	if r.engine.ShouldTrim() {
		r.trim()
	}
}

func (r *run[In, Out]) queueResults(finished []engine.Finished) {
	n := len(r.results)
	results := extend(r.results, len(finished))
	if r.options.Tagged {
		r.resultTags = slices.Grow(r.resultTags, len(finished))
	}
	for i := range finished {
		f := &finished[i]
		r.takeResult(&results[n], f)
		if r.options.Tagged {
			r.resultTags = append(r.resultTags, r.takeTag(f.ID))
		}
		if f.Reason != engine.Recalled {
			n++
			continue
		}
		results[n], r.resultTags[n] = door.Result[In, Out]{}, nil
		r.resultTags = r.resultTags[:n]
		r.engine.Release(1)
	}
	r.results = results[:n]
}

// extend adds n zero elements to s, whose spare capacity must be zero.
func extend[T any](s []T, n int) []T {
	return slices.Grow(s, n)[:len(s)+n]
}

// takeResult fills in the zero result with what the shell has for f, and forgets that.
func (r *run[In, Out]) takeResult(result *door.Result[In, Out], f *engine.Finished) {
	s := r.slots.Get(f.ID)
	var own *ownContext
	if r.hasOwnContexts() {
		own = r.disown(f.ID)
	}
	result.Input, result.Attempts, result.Outcome = s.input, int(f.Attempts), f.Outcome
	if f.Outcome == hooks.Succeeded {
		result.Value = r.values.Take(f.ID)
	} else {
		result.Err, result.Cause = r.explain(f.Reason, s.err, own), causeOf(f.Reason)
		r.stopped = r.stopped || f.Reason == engine.Stopped // A worker may see the stop before the engine does.
	}
	*s = slot[In]{}
}

// explain returns the error of an item that ends for the given reason. err is that
// of its last attempt or nil; for Decided it is the answer.
func (r *run[In, Out]) explain(why engine.Reason, err error, own *ownContext) error {
	switch why {
	case engine.Stopped:
		if err == nil {
			return notWithdrawn(r.stopError())
		}
		return &stoppedError{compoundError{r.stopError(), err, lastAttempt}}
	case engine.Withdrawn:
		return interrupted(ErrWithdrawn, err)
	case engine.ContextEnded:
		return canceled(own.ctx, err)
	case engine.Superseded:
		return ErrSuperseded
	case engine.NoAttempts:
		return ErrNoAttempts
	case engine.BreakerOpen:
		return interrupted(ErrBreakerOpen, err)
	case engine.TooLate:
		return interrupted(errNoTimeToCall, err)
	case engine.GroupFull:
		return interrupted(ErrGroupFull, err)
	}
	return err
}

func causeOf(why engine.Reason) door.Cause {
	switch why {
	case engine.Stopped:
		return door.Stopped
	case engine.Withdrawn:
		return door.Withdrawn
	case engine.ContextEnded:
		return door.ContextEnded
	}
	return door.NotCanceled
}

// trim gives back the memory of a past peak.
func (r *run[In, Out]) trim() {
	r.engine.Trim(r.freshNow())
	r.oversized = true
	if r.readerWaits && len(r.results) == 0 {
		r.swapResults()
	}
	inUse := r.engine.InUse
	r.slots.Trim(inUse)
	r.values.Trim(inUse)
	r.tags.Trim(inUse)
	r.owners.Trim(inUse)
	r.siblings.Trim(inUse)
	if r.byTag != nil {
		r.byTag = maps.Collect(maps.All(r.byTag))
	}
	r.watched = maps.Collect(maps.All(r.watched))
}

// Receive implements door.Door.
func (r *run[In, Out]) Receive() ([]door.Result[In, Out], []door.Tag) {
	most, ahead := mostPerReceive, resultBuffer
	if limit := r.MaxPending(); limit <= tightLimit {
		most = max(limit/16, 1)
		ahead = most
	}
	results := r.nextResults(r.lent, ahead)
	r.lent = min(len(results), most)
	if !r.options.Tagged {
		return results[:r.lent], nil
	}
	return results[:r.lent], r.readingTags[r.next : r.next+r.lent]
}

// nextResults says that the reader is done with its first read results, and waits
// until it has more. Up to ahead of those stop counting as held at once. It returns
// none once the run has ended.
func (r *run[In, Out]) nextResults(read, ahead int) []door.Result[In, Out] {
	clear(r.reading[r.next : r.next+read])
	if r.options.Tagged {
		clear(r.readingTags[r.next : r.next+read])
	}
	r.next += read

	r.lock()
	r.engine.Release(read - r.releasedAhead)
	for r.next == len(r.reading) {
		r.swapResults()
		if len(r.reading) > 0 || r.ended {
			break
		}
		r.readerWaits = true
		r.unlock()
		<-r.readerSignal
		r.lock()
	}
	unread := r.reading[r.next:]
	r.releasedAhead = min(len(unread), ahead)
	r.engine.Release(r.releasedAhead)
	r.unlock()

	if len(unread) == 0 {
		r.awaitEnd()
	}
	return unread
}

// swapResults gives the reader, which has read all, the new results.
func (r *run[In, Out]) swapResults() {
	if r.oversized && len(r.results) == 0 {
		r.oversized, r.reading, r.readingTags, r.results, r.resultTags = false, nil, nil, nil, nil
	}
	r.reading, r.results = r.results, r.reading[:0]
	r.readingTags, r.resultTags = r.resultTags, r.readingTags[:0]
	r.next = 0
}
