package sim

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/engine"
	"github.com/retrypipe/retrypipe/internal/eventloop"
	"github.com/retrypipe/retrypipe/stage"
)

// maxTime is when a trial ends at the latest. A sum of a few such times still fits a Duration.
const maxTime = 10 * 365 * 24 * time.Hour

// trial is one play of a scenario: the clock, the clients, and what they have done so far.
type trial struct {
	eventloop.Loop[event]
	ctx      context.Context
	options  Options
	policy   stage.Policy
	hasHooks bool
	// recordsCurves is set for the one trial whose limit and capacity are reported.
	recordsCurves bool

	arrivalRandom *rand.Rand // used for nothing else, so that the policy cannot change the arrivals
	random        *rand.Rand // for the server

	end     time.Duration // clients that are not done by then have failed
	timeout time.Duration // of one attempt
	serve   server
	caller  caller

	streams     []arrivalStream
	clients     []client      // those that have arrived
	total       int           // the number of clients, arrived or not
	backlogEnds time.Duration // until then, a new client arrives whenever the stage has room
	expected    int64         // the rough number of attempts that the trial will make
	attempts    int64         // started so far
	running     int           // attempts whose client is still waiting for the answer

	counters
	timelines // summed over all the trials that have used this value
}

// A caller decides when the clients' attempts start.
type caller interface {
	arrived(client int32)
	// answered is told that the client's attempt has ended. The error is in trial.clients.
	answered(client int32)
	// timerFired handles a timer event that the caller has scheduled.
	timerFired(event)
}

// A server gets each call as it starts, and again at each later step that it asks for with trial.continueAt.
// It ends each call with trial.answer.
type server func(event)

type client struct {
	arrived  time.Duration
	previous time.Duration // the delay before its latest attempt
	attempts int
	err      error     // the answer to its latest attempt
	item     engine.ID // while it is in a stage
}

// reset prepares the trial with the given number, and reuses the memory of the one before.
func (t *trial) reset(p stage.Policy, seed, number uint64) {
	seeds := rand.New(rand.NewPCG(seed, number))
	source := func() *rand.Rand { return rand.New(rand.NewPCG(seeds.Uint64(), seeds.Uint64())) }
	p.Clock, p.Budget, p.Rand = virtualClock{trial: t}, p.Budget.Fresh(), source().Float64
	h := p.Hooks
	*t = trial{
		ctx: t.ctx, options: t.options, policy: p, arrivalRandom: source(), random: source(),
		recordsCurves: t.options.Curves && number == 0,
		hasHooks:      h.ShouldRetry != nil || h.OnRetry != nil || h.OnSuccess != nil || h.OnGiveUp != nil,
		end:           maxTime, timeout: min(cmp.Or(p.AttemptTimeout, maxTime), maxTime),
		streams: t.streams[:0], clients: t.clients[:0],
		counters: counters{latencies: t.latencies[:0]}, timelines: t.timelines,
	}
}

// virtualClock has only the one method that Policy.Decide uses.
type virtualClock struct {
	clock.Clock
	trial *trial
}

func (c virtualClock) Now() time.Time { return time.Unix(0, int64(c.trial.Now())) }

func (t *trial) play(s Scenario) error {
	t.serve, t.caller = s.start(t), independentClients{t}
	if most := maxExpectedAttempts / max(t.expected, 1); int64(t.options.Trials) > most {
		return &SettingError{"Trials", t.options.Trials, fmt.Sprintf("at most %d with this many clients", most)}
	}
	if t.options.Stage != nil {
		t.caller = newSimulatedStage(t, *t.options.Stage)
	}
	limit := cmp.Or(t.options.AttemptLimit, t.defaultAttemptLimit())
	for events := 1; ; events++ {
		e, ok := t.Next()
		if !ok {
			return nil
		}
		if t.Now() > t.end {
			if t.ended < t.total { // otherwise the event is a timer that nobody needs
				t.finish = t.end
			}
			return nil
		}
		switch e.step {
		case arriving:
			t.caller.arrived(t.addArrival(e))
		case answered:
			t.running--
			t.caller.answered(e.client)
		case timer:
			t.caller.timerFired(e)
		default:
			t.serve(e)
		}
		if t.attempts > limit {
			return fmt.Errorf("%w after %d attempts; allow fewer attempts or wait longer between them", ErrAttemptLimit, limit)
		}
		if t.total > MaxRequests {
			return fmt.Errorf("the stage has taken more than %d items from the backlog; give it fewer workers", MaxRequests)
		}
		if events%4096 == 0 && t.ctx.Err() != nil {
			return t.ctx.Err()
		}
	}
}

func (t *trial) defaultAttemptLimit() int64 {
	const most = 200_000_000
	if t.backlogEnds > 0 {
		return most
	}
	return min(1_000_000+5000*int64(t.total), most)
}

// startAttempt sends the client's next call to the server.
func (t *trial) startAttempt(id int32) {
	t.attempts++
	t.running++
	t.clients[id].attempts++
	t.serve(event{step: calling, call: call{client: id, deadline: t.Now() + t.timeout}})
}

// continueAt brings c back to the server at a later step, whether or not its client is still waiting by then.
func (t *trial) continueAt(s step, c call, after time.Duration) {
	if t.Now()+after > c.deadline {
		t.answer(c, after, nil)
		c.client = noClient
	}
	t.After(after, event{call: c, step: s})
}

// answer ends c after the given time, or at its deadline if that comes first.
func (t *trial) answer(c call, after time.Duration, err error) {
	if c.client == noClient {
		return
	}
	if t.Now()+after > c.deadline {
		after, err = c.deadline-t.Now(), context.DeadlineExceeded
	}
	t.clients[c.client].err = err
	t.After(after, event{call: c, step: answered})
}

// hookEvent describes the client's latest attempt to the policy.
func (t *trial) hookEvent(id int32, number int, elapsed time.Duration) (e hooks.Event) {
	c := &t.clients[id]
	e.Number, e.Err, e.Elapsed, e.Previous = number, c.err, elapsed, c.previous
	if t.hasHooks { // this allocates
		e.Item = int(id)
	}
	return e
}

// endClient counts a client that has succeeded or given up, as e.Outcome says, and tells the hooks.
func (t *trial) endClient(id int32, e *hooks.Event) {
	hook := t.policy.Hooks.OnGiveUp
	if e.Outcome == hooks.Succeeded {
		hook = t.policy.Hooks.OnSuccess
		t.policy.Budget.Deposit()
		t.countSuccess(t.Now() - t.clients[id].arrived)
	}
	t.finish = t.Now()
	t.ended++
	if e.Outcome != hooks.Succeeded || t.clients[id].attempts > 1 {
		t.lastAffectedEnds = t.Now()
	} else if int(id) == t.total-1 {
		t.lastSucceededAtOnce = true
	}
	if hook != nil && e.Outcome != hooks.Canceled {
		hook(t.ctx, *e)
	}
}
