package pipeline

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/internal/instant"
)

// lastCallsLimit is the time that the sink, and then the acknowledgements, get to
// finish during a stop.
const lastCallsLimit = 30 * time.Second

var errAckTimeout = errors.New("its time after the stop ran out")

// shutdown has the contexts that outlive a stop, and ends them in time.
type shutdown struct {
	grace time.Duration // the longest of the stages
	clock clock.Clock   // of the stage with that Grace, or else the first that any step has

	sinkCtx context.Context // for the sink and DeadLetters

	ackMu     sync.Mutex
	ackCtx    context.Context // for Done, Return, Close and Save
	cancelAck context.CancelCauseFunc

	noteFlowsEnded func()
	stopWatching   func() // and waits for the watcher's end
}

// addClock notes a step's clock and Grace.
func (s *shutdown) addClock(c clock.Clock, grace time.Duration) {
	if c != nil && (s.clock == nil || grace > s.grace) {
		s.clock = c
	}
	s.grace = max(s.grace, grace)
}

// watchForStop makes the contexts, and starts a goroutine to end them if any outlives a stop.
func (r *run) watchForStop() {
	r.sinkCtx, r.noteFlowsEnded, r.stopWatching = r.ctx, func() {}, func() {}
	if r.grace == 0 && len(r.finishers) == 0 {
		return
	}
	running, endRun := context.WithCancel(context.WithoutCancel(r.ctx))
	flowing, endFlows := context.WithCancel(running)
	delivering, endDelivery := context.WithCancelCause(running)
	if r.grace > 0 {
		r.sinkCtx = delivering
	}
	r.renewAckContext(running)

	var watcher sync.WaitGroup
	r.noteFlowsEnded = endFlows
	r.stopWatching = func() {
		endRun()
		watcher.Wait()
	}
	watcher.Go(func() {
		select {
		case <-r.ctx.Done():
		case <-running.Done():
			return
		}
		for wait := instant.After(r.grace, lastCallsLimit); clockutil.Sleep(flowing, r.clock, wait) == nil; wait = lastCallsLimit {
			endDelivery(context.Cause(r.ctx))
			// A source may be waiting for an acknowledgement that hangs. End that
			// call, and leave a live context for those of the values still to come.
			if r.sources.Load() > 0 {
				r.renewAckContext(running)
			}
		}
		if clockutil.Sleep(running, r.clock, lastCallsLimit) == nil {
			r.cancelAck(errAckTimeout)
		}
	})
}

func (s *shutdown) renewAckContext(parent context.Context) {
	s.ackMu.Lock()
	defer s.ackMu.Unlock()
	if s.cancelAck != nil {
		s.cancelAck(errAckTimeout)
	}
	s.ackCtx, s.cancelAck = context.WithCancelCause(parent)
}

func (s *shutdown) ackContext() context.Context {
	s.ackMu.Lock()
	defer s.ackMu.Unlock()
	return s.ackCtx
}
