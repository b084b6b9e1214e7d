package pipeline_test

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/pipeline"
)

func itself(n int) int { return n }

func TestMaxWeight(t *testing.T) {
	virtually(t, "lets a value in when it fits, and a heavier one alone", func(t *testing.T) {
		l := newLog()
		require.NoError(t, pipeline.Then(of(2, 3, 1, 9, -4).MaxWeight(5, itself), sleeping(config{})).ForEach(t.Context(), l.sink))
		require.ElementsMatch(t, []string{"sink 2 at 2s", "sink 3 at 3s", "sink 1 at 3s", "sink 9 at 12s", "sink -4 at 12s"}, l.events)
	})
	virtually(t, "fills the room that a value leaves, to the limit exactly", func(t *testing.T) {
		l := newLog()
		require.NoError(t, pipeline.Then(of(1, 3, 1).MaxWeight(4, itself), sleeping(config{})).ForEach(t.Context(), l.sink))
		require.Equal(t, []string{"sink 1 at 1s", "sink 1 at 2s", "sink 3 at 3s"}, l.events)
	})
	virtually(t, "does not overflow", func(t *testing.T) {
		l := newLog()
		heavy := of(1, 2, 3).MaxWeight(math.MaxInt, func(int) int { return math.MaxInt })
		require.NoError(t, pipeline.Then(heavy, sleeping(config{})).ForEach(t.Context(), l.sink))
		require.Equal(t, []string{"sink 1 at 1s", "sink 2 at 3s", "sink 3 at 6s"}, l.events)
	})

	slow := pipeline.Acks[int]{Done: func(context.Context, []int) error {
		time.Sleep(time.Second)
		return nil
	}}
	for name, s := range map[string]ints{
		"before Ack":     of(1, 2).MaxWeight(1, nil).Ack(slow),
		"after Ack":      of(1, 2).Ack(slow).MaxWeight(1, nil),
		"well after Ack": of(1, 2).Ack(slow).MaxWeight(9, nil).Commit(pipeline.Commits[int]{Save: newLog().save}).MaxWeight(1, nil),
	} {
		virtually(t, name+", a value weighs until Done has returned", func(t *testing.T) {
			l := newLog()
			require.NoError(t, s.ForEach(t.Context(), l.sink))
			require.Equal(t, []string{"sink 1 at 0s", "sink 2 at 1s"}, l.events)
		})
	}
	virtually(t, "the parts of one value do not wait for its Done", func(t *testing.T) {
		wantValues(t, pipeline.FlatMap(of(3).Ack(slow), upTo).MaxWeight(1, nil), 1, 2, 3)
	})
	virtually(t, "a chunk that cannot fill leaves", func(t *testing.T) {
		wantValues(t, pipeline.Chunk(of(1, 2, 3).MaxWeight(2, nil), pipeline.Chunking{Size: 9}), []int{1, 2}, []int{3})
	})
	virtually(t, "a stop ends the wait", func(t *testing.T) {
		err := pipeline.Then(of(60, 60).MaxWeight(1, nil), sleeping(config{Grace: time.Hour})).Drain(endsAfter(t, time.Second))
		require.Equal(t, []string{"stage-1 60 canceled 0"}, lines(stopped(t, err, context.Canceled).Unfinished))
	})
}
