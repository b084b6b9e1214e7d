package kafkaretry_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestAnOutageEndsNoRecordButABadOneOnAQuietTopicGivesUp(t *testing.T) {
	withRig(t, setup{partitions: 2, virtual: true, patient: true}, func(r *rig) {
		var down atomic.Bool
		p := r.plan(func(ctx context.Context, record *kgo.Record) error {
			if down.Load() {
				return strategy.Unavailable(errors.New("no connection"))
			}
			return failing("a.bad")(ctx, record)
		})
		p.stage = stage.Config[*kgo.Record]{Key: p.stage.Key}
		down.Store(true)
		s := r.start(p)
		r.produce(0, numbered("a.%d", 50)...)
		r.produce(1, numbered("%d", 50)...)
		r.idle(10 * time.Minute)
		down.Store(false)
		s.awaitResults(100)

		produced := time.Now()
		r.produce(0, "a.bad", "a.last")
		r.awaitOffsets(52, 50)
		require.Less(r, time.Since(produced), 30*time.Second)
		letters := r.letters(1)
		require.Len(r, letters, 1)
		require.Equal(r, "a.bad", string(letters[0].Value))
	})
}

func TestARecordThatIsNotDueOrNotDoneHoldsTheOffsetThroughARestart(t *testing.T) {
	withRig(t, setup{virtual: true, patient: true}, func(r *rig) {
		r.produce(0, "later.1", "polled.1", "now.1", "later.2")
		due := time.Now().Add(5 * time.Minute)
		p := r.plan(func(_ context.Context, record *kgo.Record) error {
			if string(record.Key) == "polled" && time.Now().Before(due) {
				return strategy.Again(time.Minute)
			}
			return nil
		})
		p.stage = stage.Config[*kgo.Record]{Key: p.stage.Key, NotBefore: func(record *kgo.Record) time.Time {
			if string(record.Value) == "later.1" {
				return record.Timestamp.Add(5 * time.Minute)
			}
			return time.Time{}
		}}
		first := r.start(p)
		r.idle(2 * time.Minute)
		first.stop()
		require.Equal(r, []string{"now.1"}, first.results())
		require.Zero(r, r.offset(0))

		second := r.start(p)
		r.idle(2 * time.Minute)
		require.Empty(r, second.results())
		r.idle(2 * time.Minute)
		r.awaitOffsets(4)
		require.ElementsMatch(r, []string{"later.1", "later.2", "polled.1"}, second.results())
	})
}

func TestARecordPastItsDeadlineIsALetterAndIsNotCalled(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		r.send(&kgo.Record{Topic: r.topic, Value: []byte("stale"), Timestamp: time.Now().Add(-2 * time.Hour)})
		r.produce(0, "fresh")
		p := r.plan(nil)
		p.stage.Deadline = func(record *kgo.Record) time.Time { return record.Timestamp.Add(time.Hour) }
		s := r.start(p)
		r.awaitOffsets(2)
		require.Equal(r, []string{"fresh"}, s.calls())
		require.Contains(r, headerLines(r.letters(1)[0]), "Retrypipe-Outcome: expired")
	})
}

func TestAnUrgentRecordPassesOthersButNotItsOwnKey(t *testing.T) {
	withRig(t, setup{virtual: true}, func(r *rig) {
		r.produce(0, append(numbered("%d", 500), "a.first", "a.urgent")...)
		p := r.plan(func(context.Context, *kgo.Record) error {
			time.Sleep(10 * time.Millisecond)
			return nil
		})
		p.stage.Workers, p.stage.Priority = 1, func(record *kgo.Record) int { return strings.Count(string(record.Value), "urgent") }
		s := r.start(p)
		r.awaitOffsets(502)
		first, urgent := slices.Index(s.calls(), "a.first"), slices.Index(s.calls(), "a.urgent")
		require.Less(r, first, urgent)
		require.Less(r, urgent, 10)
	})
}
