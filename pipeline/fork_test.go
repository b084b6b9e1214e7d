package pipeline_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

func TestFork(t *testing.T) {
	virtually(t, "gives each value to every use of every branch", func(t *testing.T) {
		var dead letters
		got, err := pipeline.Fork(of(1, 2),
			func(s ints) ints { return pipeline.Merge(s, pipeline.Map(s, func(n int) int { return -n })) },
			func(s ints) ints { return pipeline.Then(s, refusing(config{}, 0, 1)).DeadLetters(dead.keep) },
		).Collect(t.Context())
		require.NoError(t, err)
		require.ElementsMatch(t, []int{1, 2, -1, -2, 2}, got)
		require.Equal(t, []string{"stage-1 1 declined 1"}, lines(dead))
	})
	virtually(t, "a value whose context ends is dropped in front of a stuck branch, and the rest keep their order", func(t *testing.T) {
		l := newLog()
		s := of(1, 2, 3, 4, 5).Ack(l.acksWith(map[int]context.Context{4: endsAfter(t, time.Second)}))
		wantValues(t, pipeline.Fork(s, func(s ints) ints { return pipeline.Then(s, refusing(config{MaxPending: 1}, time.Hour)) }), 1, 2, 3, 5)
		require.Equal(t, "return 4 at 1s", l.events[0])
	})
	virtually(t, "a stuck branch holds up the source", func(t *testing.T) {
		taken := 0
		stuck := func(s ints) ints { return pipeline.Then(s, refusing(config{MaxPending: 1}, time.Hour)) }
		require.Error(t, pipeline.Fork(counting(1e6, &taken), unchanged, stuck).Drain(endsAfter(t, time.Second)))
		require.Less(t, taken, 1000)
	})
}

func TestAValueFromASlowSourceDoesNotWaitForOthers(t *testing.T) {
	virtually(t, "in any step", func(t *testing.T) {
		l := newLog()
		s := pipeline.Fork(pipeline.Merge(pipeline.Then(keptOpen(1), refusing(config{}, 0))), unchanged)
		require.Error(t, pipeline.ThenOr(s, refusing(config{}, 0, 1), refusing(config{}, 0)).ForEach(endsAfter(t, time.Hour), l.sink))
		require.Equal(t, []string{"sink 1 at 0s"}, l.events)
	})
}

func TestThenOr(t *testing.T) {
	virtually(t, "only the fallback's failures are dead letters", func(t *testing.T) {
		var dead letters
		l := newLog()
		s := pipeline.ThenOr(of(1, 2, 3).Ack(l.acks()), refusing(config{}, 0, 2, 3), refusing(config{Name: "spare"}, time.Second, 3))
		wantValues(t, s.DeadLetters(dead.keep), 1, 2)
		require.Equal(t, []string{"spare 3 declined 1"}, lines(dead))
		require.Equal(t, []string{"done 1 at 0s", "done 2 at 1s", "done 3 at 2s"}, l.events)
	})
	for name, breaker := range map[string]func() *stage.Breaker{
		"with no breaker": func() *stage.Breaker { return nil },
		"with a breaker":  func() *stage.Breaker { return stage.NewBreaker(stage.BreakerConfig{}) },
	} {
		virtually(t, "an outage of the first stage holds nothing up, "+name, func(t *testing.T) {
			first, began := downFor(time.Hour, config{Breaker: breaker()}), time.Now()
			got, err := pipeline.ThenOr(of(upTo(100)...).Ack(newLog().acks()), first, refusing(config{}, 0)).Collect(t.Context())
			require.NoError(t, err)
			require.ElementsMatch(t, upTo(100), got)
			require.Less(t, time.Since(began), time.Minute)
		})
	}
	virtually(t, "what the open breaker would hold goes to the fallback uncalled", func(t *testing.T) {
		first := downFor(time.Hour, config{Breaker: stage.NewBreaker(stage.BreakerConfig{})})
		require.NoError(t, pipeline.ThenOr(of(upTo(100)...), first, refusing(config{}, 0)).Drain(t.Context()))
		require.Less(t, first.Stats().Attempts, int64(100))
	})
	virtually(t, "after Ack, the fallback waits for the end of an outage", func(t *testing.T) {
		got, err := pipeline.ThenOr(of(upTo(20)...).Ack(newLog().acks()), downFor(time.Hour, config{}), downFor(10*time.Minute, config{})).Collect(t.Context())
		require.NoError(t, err)
		require.ElementsMatch(t, upTo(20), got)
	})
	virtually(t, "a failure during a stop is unfinished at the fallback", func(t *testing.T) {
		err := pipeline.ThenOr(of(1), refusing(config{Grace: time.Hour}, time.Minute, 1), refusing(config{}, 0)).Drain(endsAfter(t, time.Second))
		require.Equal(t, []string{"stage-2 1 canceled 0"}, lines(stopped(t, err, context.Canceled).Unfinished))
	})
}
