package kafkaretry_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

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
