package kafkaretry_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/strategy"
)

// blocker returns a handler that ignores its context, and succeeds once release is called.
func (r *rig) blocker() (blocked handler, release func()) {
	released := make(chan struct{})
	return func(context.Context, *kgo.Record) error {
		select {
		case <-released:
		case <-r.Context().Done():
		}
		return nil
	}, sync.OnceFunc(func() { close(released) })
}

// onlyFirst applies fn to the first call for each partition. The others succeed.
func onlyFirst(fn handler) handler {
	var seen sync.Map
	return func(ctx context.Context, r *kgo.Record) error {
		if _, again := seen.LoadOrStore(r.Partition, true); again {
			return nil
		}
		return fn(ctx, r)
	}
}

func TestRecordsThatWaitForARetryAreWithdrawnAtARevoke(t *testing.T) {
	withEachProtocol(t, setup{partitions: 2}, func(r *rig) {
		r.produce(0, "a.1", "a.2")
		r.produce(1, "b.1", "b.2")
		var newOwner [2]atomic.Bool
		p := r.plan(func(_ context.Context, record *kgo.Record) error {
			if newOwner[record.Partition].Load() {
				r.Errorf("%s was called after its new owner began", record.Value)
			}
			return errDown
		})
		p.stage.Policy.Backoff = strategy.Fixed(20 * time.Millisecond)
		p.dead = func(_ context.Context, f pipeline.Failure) error { return fmt.Errorf("a dead letter: %w", f.Err) }
		first := r.start(p)
		first.awaitCalls(4)

		second := r.start(r.plan(func(_ context.Context, record *kgo.Record) error {
			newOwner[record.Partition].Store(true)
			return nil
		}))
		second.awaitResults(2)
		first.awaitCalls(len(first.calls()) + 10)
		require.Contains(r, [][]string{{"a.1", "a.2"}, {"b.1", "b.2"}}, second.results())
		first.stop()
	})
}

func TestARevokeWaitsForRunningCallsAndCommits(t *testing.T) {
	for _, where := range []string{"stage", "sink"} {
		t.Run(where, func(t *testing.T) {
			withEachProtocol(t, setup{patient: true, partitions: 2}, func(r *rig) {
				r.produce(0, "a.1")
				r.produce(1, "b.1")
				blocked, release := r.blocker()
				slow := func(ctx context.Context, record *kgo.Record) error {
					if record.Offset == 1 {
						return blocked(ctx, record)
					}
					return nil
				}
				p := r.plan(nil)
				p.CommitEvery = time.Hour
				if where == "stage" {
					p.call = slow
				} else {
					p.sink = slow
				}
				first := r.start(p)
				first.awaitResults(2)
				r.produce(0, "a.2")
				r.produce(1, "b.2")
				first.awaitCalls(4)
				if where == "sink" {
					first.awaitResults(3)
				}

				second := r.start(r.plan(nil))
				r.idle(30 * time.Second)
				inSink := first.results()[len(first.results())-1]
				require.True(r, len(second.calls()) == 0 || (where == "sink" && !slices.Contains(second.calls(), inSink)))
				release()
				r.await("the second member", func() bool {
					r.produce(0, "a.3")
					r.produce(1, "b.3")
					return len(second.calls()) > 0
				})
				require.NotContains(r, second.calls(), "a.1")
				require.NotContains(r, second.calls(), "b.1")
			})
		})
	}
}

func TestARevokeWaitsAtMost45Seconds(t *testing.T) {
	withEachProtocol(t, setup{patient: true, partitions: 2, virtual: true}, func(r *rig) {
		r.produce(0, "a.1")
		r.produce(1, "b.1")
		blocked, _ := r.blocker()
		r.start(r.plan(blocked)).awaitCalls(2)
		joined := time.Now()
		r.start(r.plan(nil)).awaitCalls(1)
		require.InDelta(r, 47, time.Since(joined).Seconds(), 2)
	})
}

func TestThePartitionsThatStayGoOnDuringARevoke(t *testing.T) {
	for _, protocol := range []string{"cooperative", "KIP-848"} {
		t.Run(protocol, func(t *testing.T) {
			withRig(t, setup{partitions: 2, protocol: protocols[protocol]}, func(r *rig) {
				r.produce(0, "a.1")
				r.produce(1, "b.1")
				blocked, _ := r.blocker()
				revoked := make(chan int32, 2)
				first := r.start(r.plan(onlyFirst(func(ctx context.Context, record *kgo.Record) error {
					<-ctx.Done()
					revoked <- record.Partition
					return blocked(ctx, record)
				})))
				first.awaitCalls(2)
				second := r.start(r.plan(nil))
				r.produce(1-<-revoked, "later")
				first.awaitResults(1)
				require.Empty(r, second.calls())
			})
		})
	}
}

func TestARecordThatFinishesAfterItsRevokeIsNotCommitted(t *testing.T) {
	for _, comesBack := range []bool{false, true} {
		t.Run(fmt.Sprint("the partition comes back: ", comesBack), func(t *testing.T) {
			withEachProtocol(t, setup{partitions: 2}, func(r *rig) {
				r.produce(0, "1")
				r.produce(1, "1")
				blocked, release := r.blocker()
				first := r.start(r.plan(onlyFirst(blocked), kgo.RebalanceTimeout(2*time.Second)))
				first.awaitCalls(2)

				second := r.start(r.plan(nil))
				second.awaitResults(1)
				for partition := range int32(2) {
					r.produce(partition, "2", "3")
				}
				r.await("the new owner's commit", func() bool { return max(r.offset(0), r.offset(1)) == 3 })
				moved := int32(slices.Index([]int64{r.offset(0), r.offset(1)}, 3))
				if comesBack {
					second.stop()
					r.produce(moved, "4")
					r.await("the partition's return", func() bool { return r.offset(moved) == 4 })
				}

				before := r.offset(moved)
				release()
				for range 20 {
					require.Equal(r, before, r.offset(moved))
					time.Sleep(20 * time.Millisecond)
				}
				first.stop()
				require.Equal(r, before, r.offset(moved))
			})
		})
	}
}

func TestAMemberThatWasDroppedFromTheGroupCommitsNothingOfWhatItHad(t *testing.T) {
	withEachProtocol(t, setup{patient: true, fake: true, virtual: true}, func(r *rig) {
		r.produce(0, "1", "2")
		blocked, release := r.blocker()
		network := &link{dial: r.dial}
		first := r.start(r.plan(onlyFirst(blocked), network.option()))
		first.awaitResults(1)
		network.setCut(true)

		second := r.start(r.plan(nil))
		r.produce(0, "3", "4")
		r.awaitOffsets(4)
		second.stop()
		release()
		r.idle(time.Second)

		network.setCut(false)
		for range 60 {
			require.EqualValues(r, 4, r.offset(0))
			time.Sleep(500 * time.Millisecond)
		}
		r.produce(0, "5")
		r.awaitOffsets(5)
		require.ElementsMatch(r, []string{"1", "2", "5"}, first.calls())
	})
}

func TestALostPartitionIsNotCommittedWhileItsCallsEnd(t *testing.T) {
	withEachProtocol(t, setup{patient: true, fake: true, virtual: true}, func(r *rig) {
		r.produce(0, "1", "2")
		blocked, release := r.blocker()
		lost := make(chan struct{})
		p := r.plan(func(ctx context.Context, record *kgo.Record) error {
			if record.Offset == 0 {
				return nil
			}
			<-ctx.Done()
			close(lost)
			return blocked(ctx, record)
		})
		p.CommitEvery = 10 * time.Second
		s := r.start(p)
		s.awaitResults(1)
		commits := r.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Observe: true, Count: -1})
		r.dropMembers()
		<-lost
		r.idle(30 * time.Second)
		release()
		s.stop()
		require.Zero(r, commits.Hits())
	})
}

func TestAPartitionThatWasPausedAtItsRevokeIsReadWhenItComesBack(t *testing.T) {
	withEachProtocol(t, setup{partitions: 4}, func(r *rig) {
		const records = 16
		for partition := range int32(3) { // The empty one keeps the member polling.
			for range records {
				r.send(&kgo.Record{Topic: r.topic, Partition: partition, Headers: []kgo.RecordHeader{{Value: make([]byte, 60_000)}}})
			}
		}
		var client atomic.Pointer[kgo.Client]
		var healthy atomic.Bool
		p := r.plan(func(context.Context, *kgo.Record) error {
			if healthy.Load() {
				return nil
			}
			return errDown
		}, kgo.OnPartitionsAssigned(func(_ context.Context, c *kgo.Client, _ map[string][]int32) { client.Store(c) }))
		p.MaxRecords, p.MaxBytes = 1, smallMemory
		p.stage.Policy.Backoff = strategy.Fixed(100 * time.Millisecond)
		first := r.start(p)
		first.awaitCalls(2)
		r.await("the pause", func() bool { return len(client.Load().PauseFetchPartitions(nil)[r.topic]) == 3 })

		other := r.plan(failAll)
		other.MaxRecords, other.MaxBytes = 1, smallMemory
		second := r.start(other)
		second.awaitCalls(1)
		second.stop()
		healthy.Store(true)
		r.awaitOffsets(records, records, records)
	})
}

func TestTheUsersGroupCallbacksAreCalledToo(t *testing.T) {
	withEachProtocol(t, setup{}, func(r *rig) {
		r.produce(0, "1", "2", "3")
		var events []string
		note := func(event string) func(context.Context, *kgo.Client, map[string][]int32) {
			return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
				if len(partitions[r.topic]) > 0 {
					events = append(events, event)
				}
			}
		}
		s := r.start(r.plan(nil, kgo.OnPartitionsAssigned(note("assigned")), kgo.OnPartitionsRevoked(note("revoked")),
			kgo.OnOffsetsFetched(func(context.Context, *kgo.Client, *kmsg.OffsetFetchResponse) error {
				events = append(events, "fetched")
				return nil
			}),
			kgo.AdjustFetchOffsetsFn(func(_ context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
				offsets[r.topic][0] = kgo.NewOffset().At(2)
				return offsets, nil
			})))
		r.awaitOffsets(3)
		s.stop()
		require.Equal(r, []string{"3"}, s.calls())
		require.Equal(r, []string{"assigned", "fetched", "revoked"}, events)
	})
}

func TestMembersComeAndGoUnderLoadAndEachKeyStaysInOrder(t *testing.T) {
	withEachProtocol(t, setup{partitions: 6}, func(r *rig) {
		const keys, rounds, perRound = 18, 8, 6
		var mu sync.Mutex
		running, newest := map[string]bool{}, map[string]int{}
		random := rand.New(rand.NewPCG(1, 2))
		call := func(_ context.Context, record *kgo.Record) error {
			key := string(record.Key)
			var version int
			_, err := fmt.Sscanf(string(record.Value), key+".%d", &version)
			mu.Lock()
			if err != nil || running[key] || version > newest[key]+1 {
				r.Errorf("%s came after version %d; another call runs: %v", record.Value, newest[key], running[key])
			}
			running[key] = true
			delay, fails := time.Duration(random.IntN(20))*time.Millisecond, random.IntN(5) == 0
			mu.Unlock()

			time.Sleep(delay)
			mu.Lock()
			defer mu.Unlock()
			running[key] = false
			if fails {
				return errDown
			}
			newest[key] = version
			return nil
		}

		var members []*service
		var offsets [6]int64
		for round := range rounds {
			for key := range keys {
				r.produce(int32(key%6), numbered(fmt.Sprint("k", key, ".%d"), (round+1)*perRound+1)[round*perRound+1:]...)
			}
			if round%3 == 2 {
				members[0].stop()
				members = members[1:]
			} else {
				p := r.plan(call)
				p.stage.Policy.Backoff, p.MaxRecords = strategy.Fixed(50*time.Millisecond), 20
				members = append(members, r.start(p))
			}
			for range 4 {
				time.Sleep(70 * time.Millisecond)
				for partition, before := range offsets {
					offsets[partition] = max(r.offset(int32(partition)), 0)
					require.GreaterOrEqual(r, offsets[partition], before)
				}
			}
		}
		r.awaitOffsets(slices.Repeat([]int64{keys / 6 * rounds * perRound}, 6)...)
		for _, member := range members {
			member.stop()
		}
		require.Len(r, newest, keys)
		for key, version := range newest {
			require.Equal(r, rounds*perRound, version, key)
		}
	})
}
