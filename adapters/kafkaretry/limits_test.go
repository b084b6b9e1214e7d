package kafkaretry_test

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/retrypipe/retrypipe/adapters/kafkaretry"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// failingPartition fails the records of partition 0, until healthy is set.
func failingPartition(healthy *atomic.Bool) handler {
	return func(_ context.Context, r *kgo.Record) error {
		if r.Partition == 0 && !healthy.Load() {
			return errDown
		}
		return nil
	}
}

func distinct(values []string, prefix string) int {
	values = slices.DeleteFunc(values, func(value string) bool { return !strings.HasPrefix(value, prefix) })
	slices.Sort(values)
	return len(slices.Compact(values))
}

func TestAPartitionWhoseRecordsAllWaitStopsAtMaxRecordsAndTheOthersGoOn(t *testing.T) {
	withRig(t, setup{partitions: 2}, func(r *rig) {
		r.produce(0, numbered("stuck%d", 2500)...)
		var healthy atomic.Bool
		p := r.plan(failingPartition(&healthy))
		p.stage.Policy.Backoff = strategy.Fixed(time.Second)
		s := r.start(p)
		s.awaitCalls(2000)
		r.produce(1, numbered("fine%d", 3000)...)
		r.awaitOffsets(0, 3000)
		require.Equal(r, 2000, distinct(s.calls(), "stuck"))
		healthy.Store(true)
		r.awaitOffsets(2500, 3000)
	})
}

func TestMaxBytesLimitsTheUnfinishedRecords(t *testing.T) {
	for name, c := range map[string]struct {
		partitions, filled int32
		want               int
	}{
		"a lone partition takes all": {1, 1, 10},
		"one of several takes half":  {3, 1, 5},
		"three share it":             {3, 3, 10},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, setup{partitions: c.partitions}, func(r *rig) {
				for partition := range c.filled {
					for range 30 {
						r.send(&kgo.Record{Topic: r.topic, Partition: partition, Value: make([]byte, 60),
							Headers: []kgo.RecordHeader{{Key: "0123456789", Value: make([]byte, 30)}}})
					}
				}
				p := r.plan(failAll)
				p.MaxBytes = 1000
				s := r.start(p)
				s.awaitCalls(c.want)
				r.idle(5 * time.Second)
				require.Len(r, s.calls(), c.want)
			})
		})
	}
}

func TestARecordLargerThanMaxBytesGoesAlone(t *testing.T) {
	withRig(t, setup{partitions: 2}, func(r *rig) {
		r.produce(0, "1", strings.Repeat("x", 5000), "2")
		p := r.plan(nil)
		p.MaxBytes = 100
		r.start(p)
		r.awaitOffsets(3)
	})
}

func TestALargeRecordDoesNotWaitForBusyPartitionsToRunDry(t *testing.T) {
	withRig(t, setup{partitions: 3, virtual: true}, func(r *rig) {
		r.produce(0, numbered("%09d", 1000)...)
		r.produce(1, numbered("%09d", 1000)...)
		p := r.plan(func(_ context.Context, record *kgo.Record) error {
			time.Sleep(time.Duration(100+record.Offset%7) * time.Millisecond)
			return nil
		})
		p.MaxBytes = 100
		s := r.start(p)
		s.awaitResults(20)
		r.produce(2, strings.Repeat("x", 95))
		r.await("the large record", func() bool { return r.offset(2) == 1 })
		require.Less(r, len(s.results()), 200)
	})
}

// smallMemory is a MaxBytes that shrinks all of a member's limits to a sixteenth.
const smallMemory = 4 << 20

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// endlessRig has a broker whose partitions never end, with records of 10 kB. Its
// tests measure the process's heap, so they do not run in parallel.
func endlessRig(t *testing.T, partitions int32, codec kgo.CompressionCodec) *rig {
	if realBrokers != "" {
		t.Skip("needs kfake")
	}
	endless := kfake.SyntheticFetch(kfake.SyntheticBatch{Records: 5, RecordBytes: 10_000, Compression: codec})
	return newRig(t, setup{partitions: partitions, fakeOptions: []kfake.Opt{endless}})
}

// consume runs fn on each record until the test ends, and retries a failure after an hour.
func (r *rig) consume(c kafkaretry.Config, fn func(*kgo.Record) error) {
	handle := stage.Retry(func(_ context.Context, record *kgo.Record) (struct{}, error) { return struct{}{}, fn(record) }, r.plan(nil).stage)
	c.MaxBytes = smallMemory
	var running sync.WaitGroup
	running.Go(func() {
		assert.ErrorIs(r, pipeline.Then(kafkaretry.Consume(c), handle).Drain(r.Context()), context.Canceled)
	})
	r.Cleanup(running.Wait)
}

func TestAFewRecordsThatWaitDoNotKeepTheirFetchesInMemory(t *testing.T) {
	r, before := endlessRig(t, 4, kgo.NoCompression()), liveHeap()
	var seen atomic.Int64
	r.consume(r.plan(nil).Config, func(record *kgo.Record) error {
		seen.Add(1)
		if record.Offset%40 == 0 { // some in each fetch
			return errDown
		}
		return nil
	})
	r.await("50 MB of records", func() bool { return seen.Load() > 5000 })
	require.Less(t, liveHeap()-before, 6*smallMemory)
}

func TestTheRecordsReadAheadAreLimited(t *testing.T) {
	for name, c := range map[string]struct {
		partitions int32
		codec      kgo.CompressionCodec
	}{
		"however many partitions wait":  {100, kgo.NoCompression()},
		"however well records compress": {8, kgo.ZstdCompression()},
	} {
		t.Run(name, func(t *testing.T) {
			r, before := endlessRig(t, c.partitions, c.codec), liveHeap()
			var fetched fetchCounter
			config := r.plan(nil, kgo.WithHooks(&fetched)).Config
			config.MaxRecords = 1
			r.consume(config, func(*kgo.Record) error { return errDown })
			r.await("the end of fetching", func() bool {
				earlier := fetched.Load()
				time.Sleep(200 * time.Millisecond)
				return earlier > 200 && fetched.Load() == earlier
			})
			require.Less(t, liveHeap()-before, 6*smallMemory) // with the broker's buffers
		})
	}
}

func TestAPartitionThatWaitsIsPausedBeforeItUsesUpTheReadAhead(t *testing.T) {
	r := endlessRig(t, 2, kgo.NoCompression())
	var healthy atomic.Bool
	var passed atomic.Int64
	c := r.plan(nil).Config
	c.MaxRecords = 10
	var fetched fetchCounter
	c.Client = append(c.Client, kgo.WithHooks(&fetched))
	r.consume(c, func(record *kgo.Record) error {
		passed.Add(1)
		return failingPartition(&healthy)(r.Context(), record)
	})
	r.await("20 MB of the other partition", func() bool { return passed.Load() > 2000 })
	unpassed := fetched.Load() - passed.Load()
	require.Less(t, unpassed, int64(1000))
}

type fetchCounter struct{ atomic.Int64 }

func (c *fetchCounter) OnFetchRecordBuffered(*kgo.Record) { c.Add(1) }

// peakBuffered is a client hook that finds the most records that waited for a poll at once.
type peakBuffered struct{ now, peak atomic.Int64 }

func (b *peakBuffered) OnFetchRecordBuffered(*kgo.Record) {
	b.peak.Store(max(b.peak.Load(), b.now.Add(1)))
}
func (b *peakBuffered) OnFetchRecordUnbuffered(*kgo.Record, bool) { b.now.Add(-1) }

func TestRecordsThatSuddenlyCompressWellDoNotSwellAPoll(t *testing.T) {
	withRig(t, setup{partitions: 2}, func(r *rig) {
		const size, each = 200_000, 30
		r.produce(0, strings.Repeat("x", 100_000)) // After this one, fetches are large.
		compressing := r.client(kgo.ProducerBatchCompression(kgo.SnappyCompression()), kgo.ProducerLinger(0))
		for i := range int32(2 * each) {
			record := &kgo.Record{Topic: r.topic, Partition: i % 2, Headers: []kgo.RecordHeader{{Value: make([]byte, size)}}}
			require.NoError(r, compressing.ProduceSync(r.Context(), record).FirstErr())
		}
		var buffered peakBuffered
		p := r.plan(nil, kgo.WithHooks(&buffered))
		p.MaxBytes = smallMemory
		s := r.start(p)
		r.awaitOffsets(each+1, each)
		require.Len(r, s.calls(), 2*each+1)
		require.Less(r, buffered.peak.Load(), int64(smallMemory/size))
	})
}

func TestABatchOverMaxDecompressBatchBytesIsAnError(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		compressing := r.client(kgo.ProducerBatchCompression(kgo.SnappyCompression()))
		require.NoError(r, compressing.ProduceSync(r.Context(), r.records(0, strings.Repeat("x", 10_000))...).FirstErr())
		require.ErrorIs(r, r.start(r.plan(nil, kgo.MaxDecompressBatchBytes(1000))).wait(), kgo.ErrMaxDecompress)
	})
}

func TestStuckPartitionsLeaveRoomToReadTheOthersAndLoseNothing(t *testing.T) {
	withEachProtocol(t, setup{partitions: 13, patient: true}, func(r *rig) {
		const stuck, each = 12, 40
		for partition := range int32(stuck) {
			for range each {
				r.send(&kgo.Record{Topic: r.topic, Partition: partition, Key: []byte{byte(partition)}, Headers: []kgo.RecordHeader{{Value: make([]byte, 20_000)}}})
			}
		}
		var healthy atomic.Bool
		var next [stuck]atomic.Int64
		p := r.plan(func(_ context.Context, record *kgo.Record) error {
			switch {
			case record.Partition == stuck:
			case !healthy.Load():
				return errDown
			case next[record.Partition].Add(1) != record.Offset+1:
				r.Errorf("offset %d of partition %d is out of turn", record.Offset, record.Partition)
			}
			return nil
		}, kgo.FetchMaxWait(100*time.Millisecond))
		p.MaxRecords, p.MaxBytes, p.stage.Policy.Backoff = 2, smallMemory, strategy.Fixed(time.Second)
		s := r.start(p)
		for round := range 3 {
			r.idle(5 * time.Second)
			r.produce(stuck, "fine")
			s.awaitResults(round + 1)
		}
		healthy.Store(true)
		r.awaitOffsets(slices.Repeat([]int64{each}, stuck)...)
		require.Len(r, s.results(), stuck*each+3)
	})
}
