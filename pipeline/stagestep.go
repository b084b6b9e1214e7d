package pipeline

import (
	"cmp"
	"context"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/port"
	"github.com/retrypipe/retrypipe/stage"
)

// stageStep joins a stage to the pipeline. The goroutine of the flow before it sends
// the items, and that of the flow after it receives the results.
type stageStep[In, Out any] struct {
	step[In]
	stage     *stage.Stage[In, Out]
	isOrdered bool
	options   port.Options
	port      port.Port[In, stage.Result[In, Out]]
	fallback  *stageStep[In, Out] // gets the failures, if it is not nil

	// holdsBack is set once an item of an Ordered stage has been cut off. It belongs to the receiver.
	holdsBack bool

	// The rest is for values with contexts of their own. Such a value must not lie
	// where the end of its context would go unseen: in a Send that waits, or among the
	// stage's results while the next step is blocked. So the sender waits for room by
	// itself, and one more goroutine moves the results to a queue as they come.
	results *queue[stage.Result[In, Out]]
	room    int // items that can be sent without asking again; belongs to the sender
}

func newStageStep[In, Out any](r *run, sc scope, st *stage.Stage[In, Out], t tracking) *stageStep[In, Out] {
	info := port.InfoOf(st)
	s := &stageStep[In, Out]{
		step: newStep[In](r, sc, "stage", st.Name()), stage: st, isOrdered: info.Ordered,
		options: port.Options{Tagged: t.tracked, DefaultBreaker: t.acknowledged},
	}
	if t.ownContexts {
		// A low MaxPending is there to bound memory, so add little to it.
		s.results = newQueue[stage.Result[In, Out]](r, min(handOff, st.MaxPending()/16+1), 1, t)
		s.options.NeverWait = true
		s.options.Context = func(tag port.Tag) context.Context { return tag.(*token).context() }
	}
	wake := t.demands.wake
	t.demands.add(func() engine.Demand {
		demand := s.port.Demand(wake)
		demand.Capacity = product(demand.Capacity, max(t.chunked, 1))
		if demand.Probing && s.fallback != nil { // It holds nothing, so the fallback sets the pace.
			return engine.Demand{Room: anyRoom}
		}
		return demand
	})
	r.stages = append(r.stages, s)
	r.addClock(info.Clock, info.Grace)
	return s
}

func (s *stageStep[In, Out]) stats() stage.Stats { return s.stage.Stats() }

func (s *stageStep[In, Out]) start() (err error) {
	s.port, err = port.Open(s.run.ctx, s.stage, s.options)
	return err
}

func (s *stageStep[In, Out]) abort() {
	s.port.Stop(nil)
	s.port.Receive()
}

// fedBy returns the flow of the stage's successes.
func (s *stageStep[In, Out]) fedBy(upstream flow[In]) flow[Out] {
	return flow[Out]{func(emit emitter[Out]) {
		spawn(s.run, upstream, s.send, s.port.CloseInput)
		s.forward(emit)
	}, upstream.tracking}
}

// send is the emitter that feeds the stage.
func (s *stageStep[In, Out]) send(item In, t *token) {
	if s.results != nil && !s.waitForRoom(t) || t.has(flagHeldBack) {
		s.reject(item, t)
	} else if !s.port.Send(item, t) {
		s.passOnStop()
		s.reject(item, t)
	}
}

// waitForRoom reports false if the value's own context ends first, or the pipeline stops.
func (s *stageStep[In, Out]) waitForRoom(t *token) bool {
	for !t.hasEnded() && s.run.ctx.Err() == nil {
		if s.room > 0 {
			s.room--
			return true
		}
		s.results.waitForRoom(t.done())
		if t.hasEnded() {
			break
		}
		s.room = min(s.port.Room(), handOff)
		if s.room == 0 {
			select {
			case <-s.port.RoomSignal():
			case <-t.done():
			case <-s.run.ctx.Done():
			}
		}
	}
	return false
}

// reject ends an item that does not enter the stage, for a stop or for its own context.
func (s *stageStep[In, Out]) reject(item In, t *token) {
	if s.run.isStopping() {
		s.run.keepIn(&s.run.notTaken, newFailure(s.name, item, nil, 0, hooks.Canceled), t)
	} else {
		t.release(cutOff, nil)
	}
}

// forward sends each result on its way, until the stage has ended.
func (s *stageStep[In, Out]) forward(emit emitter[Out]) {
	if s.fallback != nil {
		defer s.fallback.port.CloseInput()
	}
	if s.results == nil {
		s.receive(emit)
		return
	}
	s.run.flows.Go(func() {
		defer s.results.close()
		s.receive(nil)
	})
	s.results.each(func(result stage.Result[In, Out], t *token) { s.route(&result, t, emit) })
}

// receive moves the results to s.results, or routes them if that is nil.
func (s *stageStep[In, Out]) receive(emit emitter[Out]) {
	var results []stage.Result[In, Out]
	var tags []port.Tag
	next := 0
	s.run.runToEnd(func() {
		for {
			for next < len(results) {
				result, t := &results[next], tokenAt(tags, next)
				next++
				switch {
				case s.results != nil:
					s.results.add(*result, t)
				case result.Outcome == hooks.Succeeded && !s.holdsBack:
					emit(result.Value, t)
				default:
					s.route(result, t, emit)
				}
				if t != nil {
					*result = stage.Result[In, Out]{} // It may weigh nothing any more, so its memory must go too.
				}
			}
			results, tags = s.port.Receive()
			next = 0
			if len(results) == 0 {
				if err := s.stage.Err(); err != nil {
					s.run.stop(s.name, err, keepSinkOpen)
				}
				return
			}
		}
	})
}

func tokenAt(tags []port.Tag, i int) *token {
	if len(tags) == 0 {
		return nil
	}
	return tags[i].(*token)
}

func (s *stageStep[In, Out]) route(result *stage.Result[In, Out], t *token, emit emitter[Out]) {
	switch {
	case result.Outcome == hooks.Succeeded && s.holdsBack:
		emit(result.Value, holdBack(t))
	case result.Outcome == hooks.Succeeded:
		emit(result.Value, t)
	case result.Outcome.Failed() && s.fallback != nil:
		s.fallback.send(result.Input, t)
	case result.Outcome.Failed():
		accepted := s.run.fail(s.scope, s.failure(result), t)
		if !accepted && s.scope.deadLetters != nil {
			s.noteCutOff()
		}
	case port.Stopped(result.Outcome, result.Err):
		s.passOnStop()
		s.noteCutOff()
		s.run.keep(s.failure(result), t)
	case port.OwnContextEnded(result.Outcome, result.Err):
		s.noteCutOff()
		s.run.drop(s.failure(result), t)
	default: // It was superseded or withdrawn.
		t.release(finished, nil)
	}
}

func (s *stageStep[In, Out]) failure(result *stage.Result[In, Out]) Failure {
	return newFailure(s.name, result.Input, result.Err, result.Attempts, result.Outcome)
}

// noteCutOff keeps the later values of an Ordered stage from passing an item that a stop left unfinished.
func (s *stageStep[In, Out]) noteCutOff() {
	if s.isOrdered && s.run.isStopping() {
		s.holdsBack = true
	}
}

// passOnStop stops the pipeline, when the stage is known to have stopped.
func (s *stageStep[In, Out]) passOnStop() {
	if !s.run.isStopping() {
		s.run.beginStop(s.name, cmp.Or(s.stage.Err(), context.Canceled), keepSinkOpen)
	}
}
