package sim

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

// forever is where a trial ends at the latest. A sum of a few such times still fits a Duration.
const forever = 10 * 365 * 24 * time.Hour

// world is one trial: the clock, the clients, and what they have done so far. A scenario adds the server.
type world struct {
	ctx    context.Context
	policy stage.Policy
	hooked bool

	arrivals *rand.Rand // apart from chance, so that the policy cannot change them
	chance   *rand.Rand

	now     time.Duration
	end     time.Duration // clients that are not done by then have failed
	timeout time.Duration
	queue   queue
	crowds  []crowd
	clients []client // those who have arrived
	total   int      // those too who have not

	tally
	load timeline // of all the trials played in this world
}

// crowd is a stream of clients who arrive independently of each other.
type crowd struct {
	left int
	gap  float64 // the mean, in nanoseconds
}

type client struct {
	began    time.Duration
	previous time.Duration
	attempts int
	err      error // the answer that is on its way
}

// A server takes each call as it starts, and again at each step of its own that it asks for.
// It ends each call with world.answer.
type server func(event)

// reset starts a trial, keeping the memory of the one before.
func (w *world) reset(p stage.Policy, seed, trial uint64) {
	seeds := rand.New(rand.NewPCG(seed, trial))
	stream := func() *rand.Rand { return rand.New(rand.NewPCG(seeds.Uint64(), seeds.Uint64())) }
	p.Clock, p.Budget, p.Rand = virtualClock{now: &w.now}, p.Budget.Fresh(), stream().Float64
	h := p.Hooks
	*w = world{
		ctx: w.ctx, policy: p, arrivals: stream(), chance: stream(),
		hooked: h.ShouldRetry != nil || h.OnRetry != nil || h.OnSuccess != nil || h.OnGiveUp != nil,
		end:    forever, timeout: min(cmp.Or(p.AttemptTimeout, forever), forever),
		queue: w.queue[:0], crowds: w.crowds[:0], clients: w.clients[:0],
		tally: tally{latencies: w.latencies[:0]}, load: w.load,
	}
}

// virtualClock has only the one method that Policy.Decide uses.
type virtualClock struct {
	clock.Clock
	now *time.Duration
}

func (c virtualClock) Now() time.Time { return time.Unix(0, int64(*c.now)) }

// invite makes n clients arrive from a given time on, over about the given span.
func (w *world) invite(n int, from, span time.Duration) {
	if n > 0 {
		w.queue.push(event{at: from, step: arriving, call: call{data: int32(len(w.crowds))}})
		w.crowds = append(w.crowds, crowd{left: n, gap: float64(span) / float64(n)})
		w.total += n
	}
}

func (w *world) play(s Scenario) error {
	serve := s.open(w)
	limit := min(1_000_000+5000*int64(w.total), 200_000_000)
	for attempts := int64(0); len(w.queue) > 0; {
		e := w.queue.pop()
		if e.at > w.end {
			w.finish = w.end
			break
		}
		w.now = e.at
		switch e.step {
		case answered:
			w.react(e.client)
			continue
		case arriving:
			e.client = w.arrive(e)
			fallthrough
		case calling:
			if attempts++; attempts > limit {
				return fmt.Errorf("a trial is still going after %d attempts; allow fewer attempts or wait longer between them", limit)
			}
			if attempts%4096 == 0 && w.ctx.Err() != nil {
				return w.ctx.Err()
			}
			w.clients[e.client].attempts++
			e.step, e.deadline = calling, w.now+w.timeout
		}
		serve(e)
	}
	return nil
}

// arrive admits one client of e's crowd, and schedules the next.
func (w *world) arrive(e event) int32 {
	crowd := &w.crowds[e.data]
	if crowd.left--; crowd.left > 0 {
		e.at += time.Duration(w.arrivals.ExpFloat64() * crowd.gap)
		w.queue.push(e)
	}
	w.clients = append(w.clients, client{began: w.now})
	return int32(len(w.clients) - 1)
}

// continueAt brings c back to the server at a later step, whether or not its client is still waiting by then.
func (w *world) continueAt(s step, c call, after time.Duration) {
	if w.now+after > c.deadline {
		w.answer(c, after, nil)
		c.client = nobody
	}
	w.queue.push(event{at: w.now + after, call: c, step: s})
}

// answer ends c after the given time, or at its deadline if that comes first.
func (w *world) answer(c call, after time.Duration, err error) {
	if c.client == nobody {
		return
	}
	at := w.now + after
	if at > c.deadline {
		at, err = c.deadline, context.DeadlineExceeded
	}
	w.clients[c.client].err = err
	w.queue.push(event{at: at, call: c, step: answered})
}

// react does what stage.Do does after an attempt.
func (w *world) react(id int32) {
	c := &w.clients[id]
	var e hooks.Event
	e.Number, e.Err, e.Elapsed, e.Previous = c.attempts, c.err, w.now-c.began, c.previous
	if w.hooked { // this allocates
		e.Item = int(id)
	}
	tell := w.policy.Hooks.OnSuccess
	if c.err == nil {
		e.Outcome = hooks.Succeeded
		w.policy.Budget.Deposit()
		w.latencies = append(w.latencies, e.Elapsed)
	} else {
		d := w.policy.Decide(w.ctx, e)
		if d.Outcome == hooks.Pending {
			c.previous = d.Delay
			w.queue.push(event{at: w.now + min(d.Delay, 2*forever), call: call{client: id}, step: calling})
			return
		}
		e.Outcome, e.Err, tell = d.Outcome, d.Err, w.policy.Hooks.OnGiveUp
	}

	w.finish = w.now
	w.ended++
	if c.err != nil || c.attempts > 1 {
		w.troubleEnds = w.now
	} else if int(id) == w.total-1 {
		w.lastServed = true
	}
	if tell != nil && e.Outcome != hooks.Canceled {
		tell(w.ctx, e)
	}
}
