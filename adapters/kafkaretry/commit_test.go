package kafkaretry_test

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestARestartDeliversOnlyWhatWasNotFinished(t *testing.T) {
	withEachProtocol(t, setup{loopback: true}, func(r *rig) {
		r.produce(0, "a.1", "b.1", "a.2", "b.2", "1", "2", "c.1")
		p := r.plan(failing("b.1", "1"))
		p.CommitEvery = time.Hour
		first := r.start(p)
		first.awaitResults(4)
		require.EqualValues(r, 0, r.offset(0))
		first.stop()
		require.EqualValues(r, 1, r.offset(0))

		second := r.start(r.plan(nil))
		r.awaitOffsets(7)
		require.ElementsMatch(r, []string{"b.1", "b.2", "1"}, second.calls())
		_, metadata := r.committed(0)
		require.Empty(r, metadata)
	})
}

func TestOneRecordWaitsForAnHourWhileAMillionFinish(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		records := 1_000_000
		if build, _ := debug.ReadBuildInfo(); slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
			records = 20_000 // The race detector makes this test twenty times slower.
		}
		want := []string{"stuck.0"}
		r.produce(0, want...)
		for chunk := range slices.Chunk(numbered("%d.", records), 5000) {
			want = append(want, "stuck."+chunk[0])
			chunk[0] = want[len(want)-1]
			r.produce(0, chunk...)
		}
		p := r.plan(failing("stuck.0"), kgo.FetchMaxWait(time.Minute), kgo.HeartbeatInterval(20*time.Second))
		p.stage.Key = nil // so that the later records of its key finish too
		p.CommitEvery = time.Second
		first := r.start(p)
		first.awaitResults(records)
		r.idle(time.Hour)
		first.stop()

		second := r.start(r.plan(nil))
		r.awaitOffsets(int64(records) + 1)
		require.Equal(r, want, second.calls())
	})
}

func TestCommitsPassTransactionMarkersAndAbortedRecords(t *testing.T) {
	withEachProtocol(t, setup{}, func(r *rig) {
		producer := r.client(kgo.TransactionalID(r.topic))
		transaction := func(end kgo.TransactionEndTry, values ...string) {
			require.NoError(r, producer.BeginTransaction())
			require.NoError(r, producer.ProduceSync(r.Context(), r.records(0, values...)...).FirstErr())
			require.NoError(r, producer.EndTransaction(r.Context(), end))
		}
		transaction(kgo.TryAbort, "aborted.1")
		transaction(kgo.TryCommit, "a.1", "b.1")
		transaction(kgo.TryAbort, "aborted.2", "aborted.3")
		transaction(kgo.TryCommit, "c.1")
		transaction(kgo.TryAbort, "aborted.4")

		first := r.start(r.plan(failing("b.1")))
		first.awaitResults(2)
		r.awaitOffsets(3)
		first.stop()
		require.ElementsMatch(r, []string{"a.1", "b.1", "c.1"}, first.calls())

		second := r.start(r.plan(nil))
		r.awaitOffsets(12) // the end of the log, so the group has no lag
		require.Equal(r, []string{"b.1"}, second.calls())
	})
}

func TestCommitsPassTheGapsOfCompaction(t *testing.T) {
	withEachProtocol(t, setup{fake: true}, func(r *rig) {
		r.topic += ".compacted"
		r.createTopic(r.topic, 1, kmsg.CreateTopicsRequestTopicConfig{Name: "cleanup.policy", Value: new("compact")})
		for _, value := range []string{"a.1", "b.1", "a.2", "a.3", "c.1", "a.4", "d.1"} {
			r.produce(0, value)
		}
		r.cluster.Compact()
		s := r.start(r.plan(nil))
		r.awaitOffsets(7)
		require.ElementsMatch(r, []string{"b.1", "c.1", "a.4", "d.1"}, s.calls())
	})
}

// commitByHand is what a tool does to a group that has no members.
func (r *rig) commitByHand(offset int64, metadata string) {
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group = r.group
	topic := kmsg.OffsetCommitRequestTopic{
		Topic: r.topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1, Metadata: &metadata}},
	}
	request.Topics = append(request.Topics, topic)
	response, err := request.RequestWith(r.Context(), r.admin)
	require.NoError(r, err)
	require.NoError(r, kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode))
}

func TestMetadataThatIsForeignDamagedOrForAnotherOffsetSkipsNothing(t *testing.T) {
	withEachProtocol(t, setup{}, func(r *rig) {
		values := numbered("%d", 6)
		r.produce(0, values...)
		first := r.start(r.plan(failing("2")))
		first.awaitResults(5)
		first.stop()
		_, ours := r.committed(0)
		require.NotEmpty(r, ours)

		for _, c := range []struct {
			offset   int64
			metadata string
		}{{2, "kgo-0b7e4c1e-member"}, {2, ours[:len(ours)-2]}, {2, strings.ToUpper(ours)}, {0, ours}, {3, ours}, {2, ""}} {
			r.commitByHand(c.offset, c.metadata)
			s := r.start(r.plan(nil))
			r.awaitOffsets(6)
			s.stop()
			require.ElementsMatch(r, values[c.offset:], s.calls(), c)
		}
	})
}

func TestFinishedOffsetsThatDoNotFitTheMetadataOnlyRepeat(t *testing.T) {
	for name, limit := range map[string]int{"the default limit": 4096, "a lower limit": 100, "no metadata at all": 0} {
		t.Run(name, func(t *testing.T) {
			withRig(t, setup{fake: limit != 4096}, func(r *rig) {
				if limit != 4096 {
					r.limitMetadata(limit)
				}
				records := 2*limit + 200 // Half of them finish, and each of those takes over a byte.
				r.produce(0, numbered("%d", records)...)
				p := r.plan(func(_ context.Context, record *kgo.Record) error {
					if record.Offset%2 == 1 {
						return errDown
					}
					return nil
				})
				p.MaxRecords = records
				first := r.start(p)
				first.awaitResults(records / 2)
				first.stop()
				offset, metadata := r.committed(0)
				require.EqualValues(r, 1, offset)
				require.GreaterOrEqual(r, len(metadata), limit/2)

				second := r.start(r.plan(nil))
				r.awaitOffsets(int64(records))
				repeated := second.calls()
				require.Len(r, slices.Compact(slices.Sorted(slices.Values(append(first.results(), repeated...)))), records)
				require.Greater(r, len(repeated), records/2)
				require.Less(r, len(repeated), records-limit/4)
			})
		})
	}
}

func TestAnIdlePartitionIsNotCommittedAgain(t *testing.T) {
	withEachProtocol(t, setup{fake: true, virtual: true}, func(r *rig) {
		r.produce(0, "1")
		r.start(r.plan(nil))
		r.awaitOffsets(1)
		commits := r.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Observe: true, Count: -1})
		r.idle(5 * time.Second)
		require.Zero(r, commits.Hits())
	})
}

func TestACommitThatFailsIsMadeAgain(t *testing.T) {
	withEachProtocol(t, setup{fake: true}, func(r *rig) {
		r.produce(0, "1")
		refusal := r.refuse(kerr.RebalanceInProgress, kmsg.OffsetCommit)
		s := r.start(r.plan(nil))
		s.awaitResults(1)
		refused := refusal.Hits()
		require.NoError(r, refusal.Wait(r.Context(), refused+2))
		refusal.Remove()
		r.awaitOffsets(1)
	})
}

func TestALastCommitThatFailsIsRetriedAndThenReported(t *testing.T) {
	withRig(t, setup{patient: true, fake: true, virtual: true}, func(r *rig) {
		finishOne := func(refusals int) error {
			r.produce(0, "1")
			p := r.plan(nil)
			p.CommitEvery = time.Hour
			s := r.start(p)
			s.awaitResults(1)
			r.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.RebalanceInProgress, Count: refusals})
			close(s.finish)
			return s.wait()
		}
		require.NoError(r, finishOne(3))
		err := finishOne(-1)
		require.ErrorContains(r, err, "kafkaretry: the last commit failed")
		require.ErrorIs(r, err, kerr.RebalanceInProgress)
		require.EqualValues(r, 1, r.offset(0))
	})
}

func TestRecordsThatFinishDuringAStopAreCommitted(t *testing.T) {
	withEachProtocol(t, setup{}, func(r *rig) {
		r.produce(0, "1", "2")
		release := make(chan struct{})
		p := r.plan(func(context.Context, *kgo.Record) error {
			<-release
			return nil
		})
		p.stage.Grace = time.Minute
		s := r.start(p)
		s.awaitCalls(2)
		s.cancel()
		r.idle(5 * time.Second)
		close(release)
		s.stop()
		require.EqualValues(r, 2, r.offset(0))
	})
}

func TestARecordMayBeAlteredOrProducedAgain(t *testing.T) {
	withRig(t, setup{partitions: 2}, func(r *rig) {
		r.produce(0, numbered("a%d", 50)...)
		r.produce(1, numbered("b%d", 30)...)
		var forwarded atomic.Int32
		p := r.plan(func(ctx context.Context, record *kgo.Record) error {
			record.Topic, record.Partition, record.Value = r.dead, 0, fmt.Appendf(nil, "%s, and more", record.Value)
			switch forwarded.Add(1) % 3 {
			case 0:
				record.Context = nil
			case 1:
				record.Context = context.WithoutCancel(record.Context)
			}
			return r.admin.ProduceSync(ctx, record).FirstErr()
		})
		p.MaxBytes = 40
		r.start(p)
		r.awaitOffsets(50, 30)
		require.EqualValues(r, 80, forwarded.Load())
	})
}

func TestAQuietPartitionOfAGroupThatStartsAtTheEndLosesNothing(t *testing.T) {
	for name, start := range map[string]func() kgo.Opt{
		"at the end":    func() kgo.Opt { return kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd()) },
		"reset to it":   func() kgo.Opt { return kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()) },
		"with no reset": func() kgo.Opt { return kgo.ConsumeStartOffset(kgo.NoResetOffset()) },
		"from now on":   func() kgo.Opt { return kgo.ConsumeStartOffset(kgo.NewOffset().AfterMilli(time.Now().UnixMilli() + 1)) },
	} {
		t.Run(name, func(t *testing.T) {
			withEachProtocol(t, setup{partitions: 3}, func(r *rig) {
				r.produce(0, "old")
				r.produce(1, "old", "old")
				p := r.plan(nil, start())
				p.CommitEvery = time.Hour // A crash may come at any time.
				first := r.start(p)
				r.awaitOffsets(1, 2, 0)
				first.stop()
				for partition := range int32(3) {
					r.produce(partition, "new")
				}
				r.idle(time.Second)
				second := r.start(r.plan(nil, start()))
				r.awaitOffsets(2, 3, 1)
				require.Empty(r, first.calls())
				require.Equal(r, []string{"new", "new", "new"}, second.calls())
			})
		})
	}
}

func TestAStartThatLiesBeforeTheEndIsKept(t *testing.T) {
	for name, c := range map[string]struct {
		start kgo.Offset
		want  []string
	}{
		"two before the end":  {kgo.NewOffset().AtEnd().Relative(-2), []string{"a.2", "a.3"}},
		"one after the start": {kgo.NewOffset().AtStart().Relative(1), []string{"a.1", "a.2", "a.3"}},
		"an offset":           {kgo.NewOffset().At(3), []string{"a.3"}},
		"a time":              {kgo.NewOffset().AfterMilli(2), numbered("a.%d", 4)},
		"an hour back":        {kgo.LookbackOffset(time.Hour), numbered("a.%d", 4)},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, setup{partitions: 2}, func(r *rig) {
				r.produce(0, numbered("a.%d", 4)...)
				s := r.start(r.plan(nil, kgo.ConsumeStartOffset(c.start)))
				r.awaitOffsets(4)
				require.Equal(r, c.want, s.calls())
			})
		})
	}
}

func TestAStartAtTheEndWaitsUntilTheEndIsKnown(t *testing.T) {
	withRig(t, setup{fake: true, virtual: true, patient: true}, func(r *rig) {
		r.produce(0, "old")
		refusal := r.refuse(kerr.OffsetNotAvailable, kmsg.ListOffsets)
		r.start(r.plan(nil, kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd())))
		r.idle(time.Minute)
		refusal.Remove()
		r.awaitOffsets(1)
	})
}
