package pipeline

import (
	"errors"
	"reflect"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

// handOff is the most values in a channel between two goroutines. It lets them
// work in bursts, where they would otherwise take turns for each value.
const handOff = 256

// Then returns the stream of the successes of st, which it feeds with s. The
// pipeline starts st, and waits for its end.
func Then[In, Out any](s Stream[In], st *stage.Stage[In, Out]) Stream[Out] {
	return Stream[Out]{func(r *run, sc scope) flow[Out] {
		upstream := s.plan(r, sc)
		if st == nil {
			r.refuse(errors.New("the stage of Then is nil"))
			return nil
		}
		step := &stageStep[In, Out]{
			run: r, scope: sc, stage: st,
			name: r.register("stage", st.Name()),
			// A low MaxPending is there to bound memory, so add little to it.
			in: make(chan In, min(handOff, st.MaxPending()/16)),
		}
		r.stages = append(r.stages, startable{step.start, func() { st.Close() }})
		return func(emit func(Out)) {
			feed(r, step.in, upstream)
			step.forward(emit)
		}
	}}
}

type stageStep[In, Out any] struct {
	run     *run
	scope   scope
	stage   *stage.Stage[In, Out]
	name    string
	in      chan In
	results <-chan stage.Result[In, Out]
}

func (s *stageStep[In, Out]) start() (err error) {
	s.results, err = s.stage.Start(s.run.ctx, s.in)
	return err
}

// forward sends each result on its way, and then keeps what the stage left in its input.
func (s *stageStep[In, Out]) forward(emit func(Out)) {
	finished := false
	defer s.stage.Close()
	defer drain(s.run, s.in, &finished)
	for result := range s.results {
		if result.Outcome == hooks.Succeeded {
			emit(result.Value)
		} else {
			s.divert(Failure{Stage: s.name, Item: result.Input, Err: result.Err, Attempts: result.Attempts, Outcome: result.Outcome, fromInterface: reflect.TypeFor[In]().Kind() == reflect.Interface})
		}
	}
	s.stopIfStopped()
	for item := range s.in {
		s.run.strand(s.name, item)
	}
	finished = true
}

func (s *stageStep[In, Out]) divert(f Failure) {
	switch {
	case f.Outcome.Failed():
		s.run.fail(s.scope, f)
	case f.Outcome == hooks.Canceled && !errors.Is(f.Err, stage.ErrWithdrawn):
		s.stopIfStopped()
		s.run.keep(f)
	}
}

// stopIfStopped passes on a stop that the stage made by itself.
func (s *stageStep[In, Out]) stopIfStopped() {
	if s.run.ctx.Err() != nil {
		return
	}
	if err := s.stage.Err(); err != nil {
		s.run.stop(s.name, err)
	}
}
