package sim

import (
	"cmp"
	"errors"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/breaker"
	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/instant"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// simulatedStage is the caller that sends all the clients through one stage. It stands in for the goroutines and the
// clock of package stage, and leaves every decision to the same engine and to Policy.Decide.
type simulatedStage struct {
	t      *trial
	engine *engine.Engine

	admitted  int          // clients before this number have been given to the engine; the others wait outside
	items     []stagedItem // by engine.ID
	spare     []*engine.Call
	nextToken time.Duration // the instant from which the limiter allows a call
}

type stagedItem struct {
	client int32
	call   *engine.Call // while it runs
	ended  bool         // by the outcome of its own call
	began  time.Duration
}

func newSimulatedStage(t *trial, settings stage.Settings) *simulatedStage {
	c := stage.Config[int]{}.With(settings)
	config := engine.Config{Workers: c.Workers, MaxPending: c.MaxPending, Adaptive: c.Adaptive, MaxAttempts: t.policy.MaxAttempts}
	if b := settings.Breaker; b != nil && !b.Disabled {
		config.Breaker = &breaker.Breaker{Config: breaker.Config{Threshold: b.Threshold, Cooldown: b.Cooldown.Duration, MaxHold: b.MaxHold.Duration}}
	}
	s := &simulatedStage{t: t, engine: engine.New(config)}
	t.policy.MaxRetryAfter = cmp.Or(t.policy.MaxRetryAfter, s.engine.DefaultMaxRetryAfter())
	t.SetAlarm(t.Instant(), event{step: timer}) // a backlog has no arrival to start it
	return s
}

func (s *simulatedStage) arrived(int32) {
	s.engine.SetTime(s.t.Instant())
	s.step()
}

func (s *simulatedStage) timerFired(event) {
	s.engine.Advance(s.t.Instant())
	s.step()
}

func (s *simulatedStage) answered(client int32) {
	item := &s.items[s.t.clients[client].item]
	s.engine.SetTime(s.t.Instant())
	s.judge(item)
	s.engine.Settle(item.call)
	s.spare = append(s.spare, item.call)
	s.step()
}

// judge fills in what came of the item's call.
func (s *simulatedStage) judge(item *stagedItem) {
	t, j := s.t, &item.call.Jobs[0]
	j.Began, j.Err = item.began, t.clients[item.client].err
	e := t.hookEvent(item.client, int(j.Backoffs)+1, s.t.Instant()-item.began)
	if j.Err == nil {
		j.Outcome, j.Verdict = hooks.Succeeded, engine.Healthy
	} else {
		j.Hint, j.Hinted = strategy.Hint(j.Err)
		j.Hint, j.Unavailable = min(j.Hint, t.policy.MaxRetryAfter), strategy.IsUnavailable(j.Err)
		s.engine.Judge(item.call, 0, 1)
		d := s.policyFor(j).Decide(t.ctx, e)
		j.Outcome, j.Verdict, e.Err = d.Outcome, engine.Unhealthy, d.Err
		if d.Outcome == hooks.Declined {
			j.Verdict = engine.BadItem
		}
		j.SetDelay(d.Delay)
		t.clients[item.client].previous = j.Previous
	}
	if j.Outcome != hooks.Pending {
		e.Number, e.Outcome, item.ended = int(j.Attempts), j.Outcome, true
		t.endClient(item.client, &e)
	}
}

// policyFor returns a policy under which Decide does what the engine has said follows the failure of j.
func (s *simulatedStage) policyFor(j *engine.Job) stage.Policy {
	p := s.t.policy
	switch j.Next {
	case engine.NextGiveUp:
		p.MaxAttempts = 1
	case engine.NextHold:
		p.MaxAttempts, p.Backoff, p.Budget, p.Hooks.OnRetry = stage.Unlimited, strategy.Fixed(j.Delay), nil, nil
	default:
		if p.MaxAttempts != stage.Unlimited { // Decide counts the attempts that the engine does not.
			p.MaxAttempts = cmp.Or(p.MaxAttempts, engine.DefaultMaxAttempts) + int(j.Uncounted)
		}
	}
	return p
}

// step does all that the stage can do at this instant.
func (s *simulatedStage) step() {
	for pending := true; pending; pending = len(s.engine.Finished()) > 0 {
		s.releaseFinished()
		s.admit()
		for s.startCall() { // a start can make room for an item, which may start in turn
			s.admit()
		}
	}
	due := s.engine.NextDue()
	if s.nextToken > s.t.Instant() && s.engine.Startable() > 0 {
		due = instant.Earliest(due, s.nextToken)
	}
	s.t.SetAlarm(due, event{step: timer})
	if s.t.recordsCurves {
		s.t.recordLimit(s.engine.Stats().Workers)
	}
}

// releaseFinished reads the results at once, as a reader that is never slow would.
func (s *simulatedStage) releaseFinished() {
	finished := s.engine.Finished()
	if len(finished) == 0 {
		return
	}
	for _, f := range finished {
		if item := &s.items[f.ID]; !item.ended { // the breaker has ended it
			e := s.t.hookEvent(item.client, int(f.Attempts), s.t.Instant()-cmp.Or(item.began, s.t.Instant()))
			if e.Outcome = f.Outcome; f.Reason == engine.BreakerOpen {
				e.Err = errors.Join(stage.ErrBreakerOpen, e.Err)
			}
			s.t.endClient(item.client, &e)
		}
	}
	s.engine.Release(len(finished))
	s.engine.ClearFinished()
}

func (s *simulatedStage) hasInput() bool {
	return s.admitted < len(s.t.clients) || (s.t.Now() < s.t.backlogEnds && s.t.total <= MaxRequests)
}

// admit gives the engine the clients that it has room for, and closes its input after the last.
func (s *simulatedStage) admit() {
	t := s.t
	if s.hasInput() {
		for room := s.engine.Room(0); room > 0 && s.hasInput(); room-- {
			if s.admitted == len(t.clients) {
				t.addBacklogClient()
			}
			id := s.engine.Admit(nil)
			for len(s.items) <= int(id) {
				s.items = append(s.items, stagedItem{})
			}
			s.items[id], t.clients[s.admitted].item = stagedItem{client: int32(s.admitted)}, id
			s.admitted++
		}
	}
	if s.admitted == t.total && t.Now() >= t.backlogEnds {
		s.engine.CloseInput()
	}
}

// startCall starts one call, if the limiter and the engine allow it.
func (s *simulatedStage) startCall() bool {
	if len(s.spare) == 0 {
		s.spare = append(s.spare, new(engine.Call))
	}
	call := s.spare[len(s.spare)-1]
	if s.t.Instant() < s.nextToken || !s.engine.Take(call, 1) {
		return false
	}
	if perSecond := s.t.options.Limiter; perSecond > 0 {
		s.nextToken = s.t.Instant() + time.Duration(float64(time.Second)/perSecond)
	}
	item := &s.items[call.Jobs[0].ID]
	s.spare, item.call, item.began = s.spare[:len(s.spare)-1], call, cmp.Or(item.began, s.t.Instant())
	s.t.startAttempt(item.client)
	return true
}
