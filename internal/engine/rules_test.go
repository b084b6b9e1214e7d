package engine_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/breaker"
	"github.com/retrypipe/retrypipe/internal/engine"
)

const sec = time.Second

// script drives an engine one call at a time. Items have names, and every delay is a second.
type script struct {
	*engine.Engine
	t     *testing.T
	now   time.Duration
	names map[engine.ID]string
	ended map[string]hooks.Outcome
}

func newScript(t *testing.T, c engine.Config) *script {
	c.Workers = 100
	s := &script{Engine: engine.New(c), t: t, now: 1, names: map[engine.ID]string{}, ended: map[string]hooks.Outcome{}}
	s.Advance(s.now)
	return s
}

func withBreaker(t *testing.T, c engine.Config) *script {
	c.Breaker = new(breaker.Breaker)
	return newScript(t, c)
}

// admit adds items. The first letter of a name is its group.
func (s *script) admit(names string) {
	for name := range strings.FieldsSeq(names) {
		s.names[s.Admit(&engine.Traits{Group: name[:1]})] = name
	}
}

func (s *script) pass(d time.Duration) {
	s.now += d
	s.Advance(s.now)
	require.NoError(s.t, s.Check())
}

func (s *script) start() *engine.Call {
	s.t.Helper()
	c := new(engine.Call)
	require.True(s.t, s.Take(c, 1), "no call can start")
	return c
}

// end settles a call whose jobs all get this answer, and returns what follows for the first.
func (s *script) end(c *engine.Call, answer string) engine.Next {
	c.FailedWhole = len(c.Jobs) > 1 && answer != "ok"
	for i := range c.Jobs {
		switch j := &c.Jobs[i]; answer {
		case "ok":
			j.Outcome, j.Verdict = hooks.Succeeded, engine.Healthy
		case "again":
			j.StartOver(sec)
		default:
			j.Err, j.Verdict, j.Unavailable, j.Hinted = errors.New(answer), engine.Unhealthy, answer != "ordinary", answer == "hint"
		}
	}
	s.Judge(c, 0, len(c.Jobs))
	next := c.Jobs[0].Next
	for i := range c.Jobs {
		switch j := &c.Jobs[i]; {
		case !j.Failed():
		case j.Next == engine.NextGiveUp:
			j.Outcome = hooks.Exhausted
		case j.Next == engine.NextHalve:
			j.Unspent, j.Half = true, uint8(1+2*i/len(c.Jobs))
		default:
			j.SetDelay(sec)
		}
	}
	s.Settle(c)
	require.NoError(s.t, s.Check())
	for _, f := range s.Finished() {
		s.ended[s.names[f.ID]] = f.Outcome
	}
	s.Release(len(s.Finished()))
	s.ClearFinished()
	return next
}

func (s *script) call(answer string) engine.Next { return s.end(s.start(), answer) }

func (s *script) succeedAnother() {
	s.admit("good")
	s.call("ok")
}

// failFor answers every call for a while.
func (s *script) failFor(d time.Duration, answer string) {
	for until := s.now + d; ; s.pass(s.NextDue() - s.now) {
		for s.Startable() > 0 {
			s.call(answer)
		}
		if due := s.NextDue(); due == 0 || due > until {
			s.pass(until - s.now)
			return
		}
	}
}

func TestWhatFollowsAFailure(t *testing.T) {
	const retry, hold, giveUp = engine.NextRetry, engine.NextHold, engine.NextGiveUp
	for name, c := range map[string]struct {
		config   engine.Config
		breaker  bool
		answers  string // with "+" for the success of another item
		expected []engine.Next
	}{
		"with no breaker, the last attempt is the end": {engine.Config{MaxAttempts: 2}, false, "ordinary ordinary", []engine.Next{retry, giveUp}},
		"a hint spends no attempt":                     {engine.Config{MaxAttempts: 2}, false, "hint ordinary hint ordinary", []engine.Next{retry, retry, retry, giveUp}},
		"but for a caller":                             {engine.Config{MaxAttempts: 2, Callers: true}, false, "hint hint", []engine.Next{retry, giveUp}},
		"the third strike is the end":                  {engine.Config{MaxAttempts: 2}, true, "ordinary + unavailable + ordinary", []engine.Next{retry, hold, giveUp}},
		"a failure with no success before is no strike": {
			engine.Config{MaxAttempts: 2}, true, "ordinary ordinary ordinary + ordinary + ordinary", []engine.Next{retry, hold, hold, hold, giveUp},
		},
		"three strikes need the attempts to be used too": {engine.Config{}, true, "ordinary + ordinary + ordinary + ordinary", []engine.Next{retry, retry, retry, giveUp}},
		"a hint uses up the success before it": {
			engine.Config{MaxAttempts: 2}, true, "ordinary + ordinary + hint ordinary + ordinary", []engine.Next{retry, hold, hold, hold, giveUp},
		},
		"Again forgets the strikes": {
			engine.Config{MaxAttempts: 2}, true, "ordinary again ordinary + ordinary", []engine.Next{retry, engine.NextAgain, retry, hold},
		},
		"one attempt is all":   {engine.Config{MaxAttempts: 1}, true, "unavailable", []engine.Next{giveUp}},
		"a caller is not held": {engine.Config{MaxAttempts: 2, Shed: engine.ShedAfterFirstProbe}, true, "unavailable unavailable", []engine.Next{retry, giveUp}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, c.config)
			if c.breaker {
				s = withBreaker(t, c.config)
			}
			s.admit("item")
			var got []engine.Next
			for answer := range strings.FieldsSeq(c.answers) {
				if answer == "+" {
					s.succeedAnother()
				} else {
					s.pass(sec)
					s.pass(sec) // A held item also waits for the pause before a probe.
					got = append(got, s.call(answer))
				}
			}
			require.Equal(t, c.expected, got)
		})
	}
}

func TestWhichFailuresAreNew(t *testing.T) {
	open := func(s *script) bool { return s.Stats().OpenBreakers > 0 }
	t.Run("not those whose first call a success has passed", func(t *testing.T) {
		s := withBreaker(t, engine.Config{})
		s.admit("a b c d e")
		slow := []*engine.Call{s.start(), s.start(), s.start(), s.start(), s.start()}
		s.succeedAnother()
		for _, c := range slow {
			s.end(c, "ordinary")
		}
		s.failFor(3*sec, "ordinary")
		require.False(t, open(s))
	})
	t.Run("one for each call that fails as a whole", func(t *testing.T) {
		s := withBreaker(t, engine.Config{BatchSize: 10, MaxAttempts: 9})
		s.admit("a b c d e f")
		for range 5 {
			require.False(t, open(s))
			s.pass(sec)
			s.call("ordinary")
		}
		require.True(t, open(s))
	})
	t.Run("they are counted over all groups, too", func(t *testing.T) {
		for names, ended := range map[string]int{"a b c d": 4, "a b c d e": 0} {
			s := newScript(t, engine.Config{Grouped: true, GroupBreaker: new(breaker.Config)})
			s.admit(names)
			s.failFor(time.Minute, "ordinary")
			require.Len(t, s.ended, ended)
			require.False(t, open(s))
		}
	})
}

func TestWhenAnItemEndsThatFailsAlone(t *testing.T) {
	for name, c := range map[string]struct {
		config  engine.Config
		closed  bool
		strikes int
		answer  string
		after   time.Duration
		outcome hooks.Outcome
	}{
		"with ordinary errors":                       {engine.Config{}, false, 1, "ordinary", 10 * sec, hooks.Exhausted},
		"in a full stage":                            {engine.Config{MaxPending: 1}, false, 1, "ordinary", 3 * sec, hooks.Exhausted},
		"at the end of the input":                    {engine.Config{}, true, 1, "ordinary", 3 * sec, hooks.Exhausted},
		"with unavailable errors":                    {engine.Config{}, true, 1, "unavailable", time.Hour, hooks.Expired},
		"with those and two strikes":                 {engine.Config{}, false, 2, "unavailable", time.Hour, hooks.Expired},
		"with those and two strikes, at a job's end": {engine.Config{}, true, 2, "unavailable", 2 * sec, hooks.Exhausted},
		"with hints":                                 {engine.Config{}, true, 1, "hint", time.Hour, hooks.Expired},
		"with unlimited attempts":                    {engine.Config{MaxAttempts: engine.Unlimited}, true, 1, "ordinary", 2 * time.Hour, hooks.Pending},
	} {
		t.Run(name, func(t *testing.T) {
			s := withBreaker(t, c.config)
			s.admit("item")
			for range c.strikes - 1 {
				s.call(c.answer)
				s.succeedAnother()
				s.pass(sec)
			}
			if c.closed {
				s.CloseInput()
			}
			s.failFor(c.after-sec-1, c.answer)
			require.NotContains(t, s.ended, "item")
			s.failFor(2*sec+c.after/50, c.answer)
			require.Equal(t, c.outcome, s.ended["item"])
		})
	}
}

func TestAnItemThatAlwaysTimesOutIsHeldAtTheEndOfAJobWhoseItemsNeededRetries(t *testing.T) {
	s := withBreaker(t, engine.Config{})
	s.admit("flaky item")
	s.call("unavailable")
	s.call("unavailable")
	s.pass(sec)
	s.call("ok")
	s.CloseInput()
	s.failFor(10*time.Minute, "unavailable")
	require.Equal(t, map[string]hooks.Outcome{"flaky": hooks.Succeeded}, s.ended)
}

func TestHalvingSinglesAnItemOutForGood(t *testing.T) {
	s := withBreaker(t, engine.Config{BatchSize: 10, MaxAttempts: 2})
	s.admit("bad other")
	require.Equal(t, engine.NextRetry, s.call("ordinary"))
	s.pass(sec)
	require.Equal(t, engine.NextHalve, s.call("ordinary"))
	require.Equal(t, engine.NextHold, s.call("ordinary"))
	s.call("ok")

	// Its strikes start anew, and it joins no batch, though a new item is ready beside it.
	for _, next := range []engine.Next{engine.NextHold, engine.NextGiveUp} {
		s.pass(sec)
		s.admit("new")
		c := s.start()
		require.Equal(t, []any{1, "bad"}, []any{len(c.Jobs), s.names[c.Jobs[0].ID]})
		require.Equal(t, next, s.end(c, "ordinary"))
		s.call("ok")
	}
}

func TestABatchWithUnavailableErrorsIsHalvedOnlyOnceItWouldGiveUp(t *testing.T) {
	s := withBreaker(t, engine.Config{BatchSize: 10, MaxAttempts: 2})
	s.admit("a b")
	for _, next := range []engine.Next{engine.NextRetry, engine.NextHold, engine.NextHalve} {
		s.pass(sec)
		require.Equal(t, next, s.call("unavailable"))
		if next != engine.NextHalve {
			s.succeedAnother()
		}
	}
}

func TestPolls(t *testing.T) {
	for bad, answer := range map[string]string{"a": "unavailable", "a b c d e": "unavailable", "f g h i j": "ordinary"} {
		t.Run("only the first is a success for the breaker, and a probe that is one gives no strike to "+bad, func(t *testing.T) {
			s := withBreaker(t, engine.Config{MaxAttempts: 2})
			s.admit("poll")
			s.call("again")
			s.admit(bad)
			opensLate := false
			for i := range 200 {
				for s.Startable() > 0 {
					c := s.start()
					s.end(c, map[bool]string{false: answer, true: "again"}[s.names[c.Jobs[0].ID] == "poll"])
				}
				s.pass(100 * ms)
				opensLate = opensLate || (i > 100 && s.Stats().OpenBreakers > 0)
			}
			require.Empty(t, s.ended, "the new failures still count")
			require.False(t, opensLate, "but they have opened the breaker already")
			s.admit("v w x y z")
			s.failFor(0, answer)
			require.Equal(t, 1, s.Stats().OpenBreakers, "as many more open it again")
		})
	}
	t.Run("their chance failures do not add up to an outage, and a later outage opens the breaker", func(t *testing.T) {
		s := withBreaker(t, engine.Config{})
		s.admit("a b c d e")
		round := func(answers string) {
			for answer := range strings.FieldsSeq(answers) {
				s.call(answer)
			}
			s.pass(sec)
		}
		round("again again again again again")
		for range 5 {
			round("ordinary ordinary again again again")
			round("again again again again again")
			require.Zero(t, s.Stats().OpenBreakers)
		}
		round("ordinary ordinary ordinary ordinary ordinary")
		require.Equal(t, 1, s.Stats().OpenBreakers)
	})
}

func TestAnExtraAttemptSaysNothingAgainstItsItem(t *testing.T) {
	t.Run("it is no strike", func(t *testing.T) {
		s := withBreaker(t, engine.Config{MaxAttempts: 2})
		s.admit("item")
		s.call("ordinary")
		for range 3 {
			s.succeedAnother()
			s.RetryAll()
			require.Equal(t, engine.NextRepeat, s.call("ordinary"))
		}
		s.succeedAnother()
		s.pass(sec)
		require.Equal(t, engine.NextHold, s.call("ordinary"))
	})
	t.Run("and the quiet seconds end no item after a success", func(t *testing.T) {
		s := withBreaker(t, engine.Config{MaxAttempts: 2})
		s.admit("item")
		s.call("ordinary")
		s.pass(9500 * ms)
		s.call("ordinary")
		s.succeedAnother()
		s.pass(600 * ms)
		s.RetryAll()
		s.call("ordinary")
		require.NotContains(t, s.ended, "item")
	})
}

func TestSeriesAndTheBreaker(t *testing.T) {
	t.Run("a failure comes after the successes before it in its series", func(t *testing.T) {
		s, c := withBreaker(t, engine.Config{}), new(engine.Call)
		s.admit("good a b c d e")
		require.True(t, s.Take(c, 6))
		c.Jobs[0].Outcome, c.Jobs[0].Verdict = hooks.Succeeded, engine.Healthy
		for i := range c.Jobs[1:] {
			c.Jobs[1+i].Verdict = engine.Unhealthy
		}
		s.Settle(c)
		require.Equal(t, 1, s.Stats().OpenBreakers)
	})
	t.Run("scarce credit pays for single calls", func(t *testing.T) {
		s, c := withBreaker(t, engine.Config{}), new(engine.Call)
		s.admit(strings.Repeat("item ", 30))
		s.failFor(sec, "unavailable")
		s.pass(sec)
		s.call("ok")
		require.True(t, s.Take(c, 10))
		require.Len(t, c.Jobs, 1)
	})
}

func TestTheTimeBetweenTwoRunsDoesNotCountTowardsMaxHold(t *testing.T) {
	s := withBreaker(t, engine.Config{})
	s.Admit(&engine.Traits{Progress: engine.Progress{Attempts: 4, Began: -3 * time.Hour, Wait: engine.Wait{Due: -3*time.Hour + sec}}})
	s.failFor(59*time.Minute, "unavailable")
	require.Empty(t, s.ended)
}

func TestAKeyThatIsOftenReplacedCountsOnceTowardsOpeningTheBreaker(t *testing.T) {
	s := withBreaker(t, engine.Config{Keyed: true, Dedupe: true})
	for range 9 {
		s.Admit(&engine.Traits{Key: "key"})
		s.pass(sec)
		s.call("ordinary")
	}
	require.Zero(t, s.Stats().OpenBreakers)
}

func TestAKeyGoesOnInOrderAfterAFollowerIsWithdrawnDuringItsCall(t *testing.T) {
	s := newScript(t, engine.Config{Keyed: true, BatchSize: 2, SameKey: true, ReportAll: true})
	var ids []engine.ID
	for range 3 {
		ids = append(ids, s.Admit(&engine.Traits{Key: "key"}))
	}
	c := s.start()
	s.Withdraw(ids[1], engine.Withdrawn)
	c.Jobs[0].Outcome, c.Jobs[1].Unspent = hooks.Succeeded, true
	s.Settle(c)
	require.NoError(t, s.Check())
	s.Admit(&engine.Traits{Key: "key"})
	require.Equal(t, ids[2], s.start().Jobs[0].ID)
}
