package stage_test

import (
	"cmp"
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// drawScenario returns random settings and traffic, with a healthy service and no bad item.
func drawScenario(t *rapid.T) *scenario {
	on := func(label string) bool { return rapid.Bool().Draw(t, label) }
	s := &scenario{
		items: rapid.IntRange(1, 120).Draw(t, "items"), gap: oneOf(t, "gap", 0, 10*ms, 3*sec), endsInput: on("ends input"),
		sourceBound: oneOf(t, "source bound", 0, 0, 1, 10), takes: oneOf(t, "takes", ms, 300*ms), failsAfter: oneOf(t, "fails after", ms, 300*ms),
	}
	c := &s.config
	if groups := oneOf(t, "groups", 0, 0, 3, 50); groups > 0 {
		c.Group = stage.Grouping[int]{Of: keysOf(groups), Workers: oneOf(t, "group workers", 0, 2), Breaker: oneOf(t, "own breakers", nil, new(stage.BreakerConfig))}
	}
	c.Workers, c.MaxPending, c.Adaptive, c.Ordered = oneOf(t, "workers", 1, 4, 64), oneOf(t, "max pending", 0, 40), on("adaptive"), on("ordered")
	c.Policy.MaxAttempts = oneOf(t, "attempts", 2, 4, 7)
	if keys := oneOf(t, "keys", 0, 1, 3, 23); keys > 0 {
		c.Key = keysOf(keys)
	}
	if on("priority") {
		c.Priority = func(item int) int { return item % 3 }
	}
	if on("batches") {
		s.batching = stage.Batching[int]{Size: oneOf(t, "size", 3, 20), Linger: oneOf(t, "linger", 0, 50*ms), SameKey: on("same key"), Isolate: on("isolate")}
	}
	return s
}

func drawOutage(t *rapid.T, s *scenario) (length time.Duration) {
	from, length := oneOf(t, "up for", 0, 30*ms, 4*sec), oneOf(t, "down for", 500*ms, 20*sec, 50*minute)
	s.failing = down(from, from+length)
	return length
}

func TestAnOutageEndsNoItemOrFewerThanThreshold(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		s := drawScenario(t)
		drawOutage(t, s)
		rapid.SyncTest(t, func(t *rapid.T) { require.Zero(t, s.play(t, errUnavailable, 1).lost) })
		rapid.SyncTest(t, func(t *rapid.T) { require.Less(t, s.play(t, errDown, 1).lost, 5) })
	})
}

func TestABadItemGivesUpSoonAndAlone(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		s := drawScenario(t)
		s.bad = among(rapid.SliceOfN(rapid.IntRange(0, s.items-1), 1, 4).Draw(t, "bad")...)
		rapid.SyncTest(t, func(t *rapid.T) {
			r := s.play(t, nil, 1)
			require.Zero(t, r.lost)
			for item, result := range r.results {
				if s.bad(item) {
					require.Equal(t, hooks.Exhausted, result.Outcome)
					require.GreaterOrEqual(t, result.Attempts, s.config.Policy.MaxAttempts)
				}
			}
			// Each strike may take up to 10 quiet seconds. In a batch, an item also waits for the
			// other bad items of its key, and gets more strikes if healthy ones have had some.
			if s.batching.Size == 0 {
				require.Less(t, r.badAfter, 40*sec+time.Duration(s.items)*s.takes)
			}
			require.Less(t, r.badAfter, 3*minute)
		})
	})
}

func TestNoItemIsCalledBeforeItsBackoffAndAFailingServiceGetsFewCalls(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		s, backoff := drawScenario(t), oneOf(t, "backoff", 50*ms, 2*sec, 5*minute)
		length := drawOutage(t, s)
		s.batching.Isolate, s.config.Policy.Backoff = false, strategy.Fixed(backoff)
		serviceErr := errUnavailable
		if s.batching.Size == 0 { // The halves of a batch do not wait.
			serviceErr = oneOf(t, "error", errUnavailable, errDown, context.DeadlineExceeded)
		}
		rapid.SyncTest(t, func(t *rapid.T) {
			r := s.play(t, serviceErr, 1)
			for item, calls := range r.calls {
				for i := 1; i < len(calls); i++ {
					require.GreaterOrEqual(t, calls[i]-calls[i-1], backoff, "item %d", item)
				}
			}
			// A breaker lets the calls of the workers through, and the attempts of the first five
			// items. Each of those starts the probes anew, which number 50 in 10 s, and 60 more
			// until they are 30 s apart.
			breakers := 1
			if s.config.Group.Breaker != nil {
				breakers = min(s.items, 50)
			}
			each := cmp.Or(s.config.Workers, 16) + 5*(s.config.Policy.MaxAttempts+50) + 60 + int(length/(30*sec))
			require.LessOrEqual(t, r.wasted, breakers*each)
		})
	})
}

func TestFiveWebhooksToADeadEndpointKeepToTheirSchedule(t *testing.T) {
	for _, serviceErr := range []error{errUnavailable, errDown} {
		virtually(t, "", func(t *testing.T) {
			s := scenario{config: inGroups(1), items: 5, failing: down(0, 1000*time.Hour)}
			s.config.Policy = stage.Policy{MaxAttempts: 7, Backoff: strategy.Schedule(5*sec, 5*minute, 30*minute, 5*time.Hour, 24*time.Hour, 42*time.Hour)}
			r := s.play(t, serviceErr, 1)
			require.Equal(t, 35, r.wasted)
			require.InDelta(t, 72*time.Hour, r.took, float64(time.Hour))
		})
	}
}

func TestGoodRowsBehindVeryManyBadOnesDoNotExpire(t *testing.T) {
	t.Parallel()
	virtually(t, "", func(t *testing.T) {
		s := scenario{items: 13_000, endsInput: true, bad: func(item int) bool { return item < 12_000 }}
		require.Zero(t, s.play(t, nil, 1).lost)
	})
}
