package kafkaretry_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/retrypipe/retrypipe/strategy"
)

func TestAMemberThatIsCutOffStopsCallingBeforeTheGroupCanReplaceIt(t *testing.T) {
	withEachProtocol(t, setup{virtual: true, patient: true}, func(r *rig) {
		r.produce(0, numbered("a.%d", 200)...)
		var lastCall atomic.Int64
		network := &link{dial: r.dial}
		first := r.start(r.plan(func(context.Context, *kgo.Record) error {
			lastCall.Store(time.Now().UnixNano())
			time.Sleep(time.Second)
			return nil
		}, network.option()))
		first.awaitResults(3)
		network.setCut(true)
		cutAt := time.Now()

		second := r.start(r.plan(nil))
		r.awaitOffsets(200)
		r.idle(10 * time.Second)
		require.InDelta(r, 30, time.Unix(0, lastCall.Load()).Sub(cutAt).Seconds(), 3)

		second.stop()
		network.setCut(false)
		r.produce(0, "a.last")
		r.awaitOffsets(201)
		require.Equal(r, append(numbered("a.%d", len(first.calls())-1), "a.last"), first.calls())
	})
}

func TestAMemberThatIsBackInTimeGoesOnWithItsUnfinishedRecords(t *testing.T) {
	withEachProtocol(t, setup{partitions: 2, virtual: true, patient: true}, func(r *rig) {
		r.produce(0, "a.1", "b.1", "a.2", "c.1")
		network := &link{dial: r.dial}
		var healthy atomic.Bool
		p := r.plan(func(_ context.Context, record *kgo.Record) error {
			if string(record.Key) == "a" && !healthy.Load() {
				return errDown
			}
			return nil
		}, network.option(), kgo.OnPartitionsLost(func(context.Context, *kgo.Client, map[string][]int32) {
			r.Error("the group has dropped the member")
		}))
		p.CommitEvery, p.stage.Policy.Backoff = time.Hour, strategy.Fixed(time.Second)
		s := r.start(p)
		s.awaitResults(2)
		network.setCut(true)
		r.idle(32 * time.Second)
		healthy.Store(true)
		r.produce(0, "a.3")
		r.produce(1, "d.1")
		r.idle(3 * time.Second)
		require.Len(r, s.results(), 2)

		network.setCut(false)
		s.awaitResults(6)
		s.stop()
		require.ElementsMatch(r, []string{"b.1", "c.1", "a.1", "a.2", "a.3", "d.1"}, s.results())
		r.awaitOffsets(5, 1)
	})
}

func TestARebalanceThatWaitsForADeadMemberStopsNoOtherMembersCalls(t *testing.T) {
	withRig(t, setup{partitions: 2, virtual: true, patient: true}, func(r *rig) {
		r.produce(0, "a.1")
		r.produce(1, "b.1")
		network := &link{dial: r.dial}
		r.start(r.plan(failAll, network.option())).awaitCalls(2)
		var cancelled atomic.Bool
		r.start(r.plan(onlyFirst(func(ctx context.Context, _ *kgo.Record) error {
			<-ctx.Done()
			cancelled.Store(true)
			return ctx.Err()
		}))).awaitCalls(1)

		network.setCut(true)
		r.start(r.plan(failAll)) // The rebalance for this one lasts until the first one's session ends.
		r.idle(40 * time.Second)
		require.False(r, cancelled.Load())
	})
}

// untilCancelled returns a handler that waits for the end of its context, and then counts itself.
func untilCancelled(ended *atomic.Int32) handler {
	return func(ctx context.Context, _ *kgo.Record) error {
		<-ctx.Done()
		ended.Add(1)
		return ctx.Err()
	}
}

func TestAMemberWhoseJoinIsLostStopsCallingBeforeTheGroupCanReplaceIt(t *testing.T) {
	for name, andAllAfter := range map[string]bool{"the join alone": false, "with all that follows": true} {
		t.Run(name, func(t *testing.T) {
			withRig(t, setup{virtual: true, patient: true}, func(r *rig) {
				r.produce(0, "1")
				var ended atomic.Int32
				network, session := &link{dial: r.dial}, []kgo.Opt{kgo.SessionTimeout(6 * time.Second), kgo.HeartbeatInterval(3 * time.Second)}
				r.start(r.plan(untilCancelled(&ended), append(session, network.option())...)).awaitCalls(1)
				dropping := false
				network.drop(func(key kmsg.Key) bool {
					dropping = key == kmsg.JoinGroup || (dropping && andAllAfter)
					return dropping
				})
				r.start(r.plan(func(context.Context, *kgo.Record) error {
					if ended.Load() == 0 {
						r.Error("the new owner's call overlaps the old one's")
					}
					return nil
				}, session...)).awaitResults(1)
			})
		})
	}
}

func TestHeartbeatsThatAreRefusedDoNotCountAsASession(t *testing.T) {
	for _, refusal := range []*kerr.Error{kerr.NotCoordinator, kerr.CoordinatorLoadInProgress} {
		t.Run(refusal.Message, func(t *testing.T) {
			withEachProtocol(t, setup{virtual: true, patient: true, fake: true}, func(r *rig) {
				r.produce(0, "1")
				var ended atomic.Int32
				s := r.start(r.plan(onlyFirst(untilCancelled(&ended))))
				s.awaitCalls(1)
				refused := r.refuse(refusal, kmsg.Heartbeat, kmsg.ConsumerGroupHeartbeat)
				r.idle(31 * time.Second)
				require.EqualValues(r, 1, ended.Load())
				r.idle(10 * time.Second)
				require.Len(r, s.calls(), 1, "commits succeed, but they renew no session")
				refused.Remove()
				r.awaitOffsets(1)
			})
		})
	}
}

func TestARestartWaitsForTheSessionOfItsInstanceID(t *testing.T) {
	withRig(t, setup{virtual: true, patient: true, protocol: protocols["KIP-848"]}, func(r *rig) {
		r.produce(0, "1")
		network := &link{dial: r.dial}
		r.start(r.plan(failAll, kgo.InstanceID("a"), network.option())).awaitCalls(1)
		network.setCut(true)
		r.start(r.plan(nil, kgo.InstanceID("a"))).awaitResults(1)

		duplicate := r.start(r.plan(nil, kgo.InstanceID("a")))
		require.ErrorIs(r, duplicate.wait(), kerr.UnreleasedInstanceID)
	})
}
