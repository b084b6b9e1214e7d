package engine_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/breaker"
	"github.com/retrypipe/retrypipe/internal/engine"
	_ "github.com/retrypipe/retrypipe/internal/seeded"
)

const ms = time.Millisecond

func oneOf[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

// driver takes random steps with an engine, and keeps its own account of the items.
type driver struct {
	*engine.Engine
	config engine.Config
	now    time.Duration
	closed bool

	items          map[engine.ID]*entry
	admitted       int
	lastResult     int            // the number of the latest result that has a place in the order
	lastOfKey      map[string]int // the number of the latest item that was called
	calls, endings []*engine.Call
}

type entry struct {
	number    int
	traits    engine.Traits
	due       time.Duration
	unordered bool
}

func drawConfig(t *rapid.T) engine.Config {
	on := func(label string) bool { return rapid.Bool().Draw(t, label) }
	c := engine.Config{
		Workers: oneOf(t, "workers", 1, 3), MaxPending: oneOf(t, "max pending", 4, 30), MaxAttempts: oneOf(t, "attempts", 1, 2, engine.Unlimited),
		Adaptive: on("adaptive"), Dedupe: on("dedupe"), Grouped: on("grouped"), ReportAll: on("journal"), ReportFailures: on("hook"),
		Park: oneOf(t, "park", false, false, true), Shed: oneOf(t, "shed", engine.ShedNever, engine.ShedNever, engine.ShedAtOnce, engine.ShedAfterFirstProbe),
	}
	c.Keyed, c.Prioritized, c.Scheduled = true, on("priority"), on("times")
	c.Deadlines = c.Scheduled
	c.Ordered = !c.Dedupe && on("ordered")
	quick := breaker.Config{Threshold: 2, Cooldown: 2 * ms, MaxHold: 20 * ms}
	if c.Grouped {
		c.GroupWorkers, c.GroupEvery, c.MaxBacklog = oneOf(t, "group workers", 0, 1), oneOf(t, "every", 0, ms), oneOf(t, "backlog", 0, 2)
		c.GroupBreaker = oneOf(t, "group breaker", nil, &quick)
	}
	if c.GroupBreaker == nil && on("breaker") {
		c.Breaker = &breaker.Breaker{Config: quick}
	}
	if on("batches") {
		c.BatchSize, c.MaxWeight, c.Linger, c.SameKey, c.Isolate = 4, oneOf(t, "max weight", 0, 5), oneOf(t, "linger", 0, 3*ms), on("same key"), on("isolate")
	}
	return c
}

func (d *driver) admit(t *rapid.T) {
	for range oneOf(t, "items", 1, 4) {
		if d.closed || d.Room(0) == 0 {
			return
		}
		traits := engine.Traits{Key: oneOf(t, "key", "", "a", "b"), Group: oneOf(t, "group", "x", "y"), Panicked: rapid.IntRange(0, 30).Draw(t, "panics") == 30}
		if d.config.MaxWeight > 0 {
			traits.Weight = oneOf(t, "weight", 1, 3, 9)
		}
		if d.config.Prioritized {
			traits.Priority = oneOf(t, "priority", 0, 1, 2)
		}
		if d.config.Scheduled {
			traits.NotBefore, traits.Deadline = oneOf(t, "not before", 0, d.now+3*ms), oneOf(t, "deadline", 0, d.now+2*ms, d.now+40*ms)
		}
		if d.config.ReportAll {
			traits.Progress.Attempts, traits.WasRunning = oneOf[int32](t, "resumed", 0, 0, 1, 2), oneOf(t, "was running", false, false, true)
		}
		d.admitted++
		d.items[d.Admit(&traits)] = &entry{number: d.admitted, traits: traits, due: traits.NotBefore}
	}
}

func (d *driver) take(t *rapid.T, most int) {
	c, startable := new(engine.Call), d.Startable()
	require.Equal(t, startable > 0, d.Take(c, most))
	if startable == 0 {
		return
	}
	require.LessOrEqual(t, len(c.Jobs), max(d.config.BatchSize, most))
	for _, j := range c.Jobs {
		it := d.items[j.ID]
		require.LessOrEqual(t, it.due, d.now, "an item is called before its hint is over")
		require.True(t, it.traits.Deadline == 0 || d.now < it.traits.Deadline, "an item is called after its deadline")
		require.True(t, !j.RanAlone || (len(c.Jobs) == 1 && len(d.calls) == 0))
		require.True(t, !d.config.Grouped || it.traits.Group == d.items[c.Jobs[0].ID].traits.Group)
		require.True(t, it.traits.Key == "" || it.number >= d.lastOfKey[it.traits.Key], "an item is called after a later one of its key")
	}
	for _, j := range slices.Backward(c.Jobs) {
		d.lastOfKey[d.items[j.ID].traits.Key] = d.items[j.ID].number
	}
	d.calls = append(d.calls, c)
}

// settle ends a call, with what answer says for each job.
func (d *driver) settle(i int, answer func() string) {
	c := d.calls[i]
	d.calls = slices.Delete(d.calls, i, i+1)
	from, to := c.Unsettled()
	for n := from; n < to; n++ {
		j := &c.Jobs[n]
		switch what := answer(); what {
		case "succeed":
			j.Outcome, j.Verdict = hooks.Succeeded, engine.Healthy
		case "permanent":
			j.Outcome, j.Verdict = hooks.Declined, engine.BadItem
		case "again":
			j.StartOver(ms)
		case "unspent":
			j.Unspent = true
			if d.config.BatchSize > 1 {
				j.Half = uint8(n % 3)
			}
		default:
			j.Verdict, j.Err, j.Unavailable, j.Hinted = engine.Unhealthy, errors.New(what), what == "unavailable", what == "hint"
			if j.Hinted {
				j.Hint, d.items[j.ID].due = 5*ms, d.now+5*ms
			}
			d.Judge(c, n, n+1)
			if j.Next == engine.NextGiveUp {
				j.Outcome = hooks.Exhausted
			} else if j.Next == engine.NextRetry && what == "fail" {
				j.SetDelay(2 * ms)
			}
		}
	}
	d.Settle(c)
}

func (d *driver) takeEnding() {
	c := new(engine.Call)
	d.TakeUnreported(c)
	d.endings = append(d.endings, c)
}

func (d *driver) advance(to time.Duration) {
	d.now = max(d.now, to)
	for d.Advance(d.now); d.NextDue() != 0 && d.NextDue() <= d.now; {
		d.Advance(d.now)
	}
}

// check reads the results, and checks the invariants.
func (d *driver) check(t *rapid.T) {
	require.NoError(t, d.Check())
	finished := d.Finished()
	for _, f := range finished {
		it := d.items[f.ID]
		require.NotNil(t, it, "an item has finished twice")
		if d.config.Ordered && !it.unordered {
			require.Greater(t, it.number, d.lastResult)
			d.lastResult = it.number
		}
		delete(d.items, f.ID)
	}
	d.Release(len(finished))
	d.ClearFinished()
	require.Equal(t, len(d.items), d.Pending())
	require.LessOrEqual(t, d.Pending(), d.config.MaxPending)
}

func (d *driver) anyItem(t *rapid.T) engine.ID {
	id := engine.ID(rapid.IntRange(1, 8).Draw(t, "id"))
	if d.items[id] == nil {
		t.Skip("no such item")
	}
	return id
}

func (d *driver) anyCall(t *rapid.T) int {
	if len(d.calls) == 0 {
		t.Skip("no call")
	}
	return rapid.IntRange(0, len(d.calls)-1).Draw(t, "call")
}

func (d *driver) steps() map[string]func(*rapid.T) {
	settle := func(t *rapid.T) {
		d.settle(d.anyCall(t), func() string {
			return oneOf(t, "answer", "fail", "succeed", "fail at once", "hint", "permanent", "unspent", "again", "unavailable")
		})
	}
	take := func(t *rapid.T) { d.take(t, oneOf(t, "series", 1, 3)) }
	return map[string]func(*rapid.T){
		"": d.check, "admit": d.admit, "admit again": d.admit, "take": take, "take again": take, "settle": settle, "settle again": settle,
		"advance": func(t *rapid.T) { d.advance(d.now + oneOf(t, "time", ms, 4*ms, 30*ms)) },
		"cut a series short": func(t *rapid.T) {
			c := d.calls[d.anyCall(t)]
			if from, to := c.Unsettled(); d.config.BatchSize == 0 && to-from > 1 && d.CanceledInFlight() == 0 {
				d.Return(c, to-1)
			}
		},
		"report": func(t *rapid.T) {
			if d.Unreported() > 0 && rapid.Bool().Draw(t, "take") {
				d.takeEnding()
			} else if n := len(d.endings) - 1; n >= 0 {
				d.SettleReported(d.endings[n])
				d.endings = d.endings[:n]
			}
		},
		"meddle": func(t *rapid.T) {
			switch id := d.anyItem(t); oneOf(t, "how", "withdraw", "end its context", "recall", "retry", "retry all", "pause", "trim", "look") {
			case "withdraw":
				d.Withdraw(id, engine.Withdrawn)
			case "end its context":
				d.items[id].unordered = true
				d.Withdraw(id, engine.ContextEnded)
			case "recall":
				d.Recall(id)
			case "retry":
				d.RetryNow(id)
			case "retry all":
				d.RetryAll()
			case "pause":
				d.Pause(rapid.Bool().Draw(t, "paused"))
			case "trim":
				d.Trim(d.now)
			default:
				s, live := d.Status(id)
				require.True(t, !live || s.Key == d.items[id].traits.Key)
			}
		},
	}
}

// Whatever was done to an engine, its invariants hold, and it then ends with one result
// for each item: after a stop, or once its calls succeed.
func TestAnySequenceOfSteps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 4 {
			d := &driver{config: drawConfig(t), now: 1, items: map[engine.ID]*entry{}, lastOfKey: map[string]int{}}
			d.Engine = engine.New(d.config)
			d.advance(1)
			t.Repeat(d.steps())
			d.finish(t)
		}
	})
}

func (d *driver) finish(t *rapid.T) {
	d.Pause(false)
	switch oneOf(t, "end", "stop", "close", "stay open") {
	case "stop":
		d.Stop()
	case "close":
		d.CloseInput()
	}
	for d.check(t); len(d.items) > 0; d.check(t) {
		switch {
		case d.Unreported() > 0:
			d.takeEnding()
		case len(d.endings) > 0:
			d.SettleReported(d.endings[0])
			d.endings = d.endings[1:]
		case len(d.calls) > 0:
			require.False(t, d.AwaitsReports(d.calls[0]))
			d.settle(0, func() string { return "succeed" })
		case d.Startable() > 0:
			d.take(t, 3)
		default:
			require.NotZero(t, d.NextDue(), "the engine is stuck with %d items", len(d.items))
			d.advance(d.NextDue())
		}
	}
}
