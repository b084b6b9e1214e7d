package kafkaretry_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestACommitThatIsUnderWayEndsWhenThePartitionsAreLost(t *testing.T) {
	withEachProtocol(t, setup{patient: true, fake: true, virtual: true}, func(r *rig) {
		r.produce(0, "1")
		commits := r.refuse(kerr.CoordinatorLoadInProgress, kmsg.OffsetCommit) // The client retries these.
		var lost atomic.Bool
		r.start(r.plan(nil, kgo.OnPartitionsLost(func(context.Context, *kgo.Client, map[string][]int32) { lost.Store(true) })))
		require.NoError(r, commits.Wait(r.Context(), 1))
		r.dropMembers()
		r.await("the loss", lost.Load)
		before := commits.Hits()
		r.idle(15 * time.Second)
		require.Equal(r, before, commits.Hits())
	})
}

func TestAMemberThatGetsALostPartitionBackDoesNotOverlapItsOwnCall(t *testing.T) {
	withEachProtocol(t, setup{patient: true, fake: true, virtual: true}, func(r *rig) {
		r.produce(0, "1")
		blocked, release := r.blocker()
		s := r.start(r.plan(onlyFirst(blocked)))
		s.awaitCalls(1)
		r.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat, kmsg.ConsumerGroupHeartbeat}, Err: kerr.UnknownMemberID})
		r.idle(30 * time.Second)
		require.Len(r, s.calls(), 1)
		release()
		r.awaitOffsets(1)
	})
}

func TestARevokeDuringAStopDoesNotWaitForRecordsThatWereNeverDelivered(t *testing.T) {
	withRig(t, setup{partitions: 2, virtual: true, protocol: protocols["eager"]}, func(r *rig) {
		r.produce(0, numbered("%d", 50)...)
		r.produce(1, numbered("%d", 50)...)
		p := r.plan(failAll)
		p.stage.MaxPending = 5
		first := r.start(p)
		first.awaitCalls(5)
		close(first.finish)

		joined := time.Now()
		r.start(r.plan(nil)).awaitCalls(1)
		require.Less(r, time.Since(joined), 5*time.Second)
	})
}

// pollHook runs inside a poll, for each record that the poll will return.
type pollHook func(*kgo.Record)

func (h pollHook) OnFetchRecordUnbuffered(r *kgo.Record, polled bool) {
	if polled {
		h(r)
	}
}

func TestAPollThatOutlastsARebalanceDeliversNothingOutOfOrder(t *testing.T) {
	withRig(t, setup{protocol: protocols["eager"]}, func(r *rig) {
		var client atomic.Pointer[kgo.Client]
		var assignments atomic.Int32
		rebalance := sync.OnceFunc(func() {
			client.Load().ForceRebalance()
			for assignments.Load() < 2 && r.Context().Err() == nil {
				time.Sleep(10 * time.Millisecond)
			}
			r.idle(time.Second)
		})
		slowPoll := kgo.WithHooks(pollHook(func(record *kgo.Record) {
			if record.Offset == 1 {
				rebalance()
			}
		}))
		s := r.start(r.plan(onlyFirst(failAll), slowPoll, kgo.OnPartitionsAssigned(func(_ context.Context, c *kgo.Client, _ map[string][]int32) {
			client.Store(c)
			assignments.Add(1)
		})))
		r.produce(0, "a.1")
		s.awaitCalls(1)
		r.produce(0, "a.2")
		r.awaitOffsets(2)
		require.Equal(r, []string{"a.1", "a.2"}, s.results())
	})
}
