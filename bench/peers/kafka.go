package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	kafkaKeys       = 1000
	kafkaRetryDelay = 100 * ms
	kafkaTopic      = "records"
)

// kafkaLoad is a topic, and what a call for one of its records costs.
type kafkaLoad struct {
	records, partitions, valueSize, members int
	callTime                                time.Duration
	failOnce                                float64 // the share of records whose first call fails
}

// A kafkaMember consumes until ctx ends. It retries a call after kafkaRetryDelay.
type kafkaMember func(ctx context.Context, t *kafkaTrial) error

// kafkaClean has two tables for each kind of topic, since the harness gives the
// lead of its first row: the source alone, and the source with a stage.
func kafkaClean() {
	for _, l := range []kafkaLoad{
		{records: 1_000_000, valueSize: 100, partitions: 4, members: 1},
		{records: 1_000_000, valueSize: 100, partitions: 400, members: 1},
		{records: 400_000, valueSize: 1000, partitions: 4, members: 1},
	} {
		title := fmt.Sprintf("no failures, calls that cost nothing, records of %d bytes in %d partitions", l.valueSize, l.partitions)
		bare := l.timed("franz-go, a loop that polls and commits", franzLoop)
		compare(title+"; one call at a time", speed, l.timed("retrypipe", retrypipeLoop), bare)
		compare(title+"; 64 workers, each key in order", speed,
			l.timed("retrypipe, with a stage", retrypipeMember), bare, l.timed("franz-go, 64 workers by key hash", franzByKey))
	}
}

func kafkaFlaky() {
	// The slower a contender is, the fewer records it gets.
	load := func(records int) kafkaLoad {
		return kafkaLoad{records: records, valueSize: 100, partitions: 4, members: 1, callTime: 2 * ms, failOnce: 0.1}
	}
	compare("2 ms calls, 10% fail once for 100 ms, each key in order", speed,
		load(200_000).timed("retrypipe", retrypipeMember),
		load(20_000).timed("franz-go, 64 workers by key hash", franzByKey),
		load(600).timed("franz-go, a goroutine for each partition", franzByPartition),
		load(600).timed("watermill-kafka", watermillMember))
}

func kafkaMembers() {
	load := func(members int) kafkaLoad {
		return kafkaLoad{records: 24_000, valueSize: 100, partitions: 12, members: members, callTime: 10 * ms}
	}
	compare("10 ms calls, 12 partitions", speed, load(3).timed("three members", retrypipeMember), load(1).timed("one member", retrypipeMember))
}

// A kafkaTrial is one run on a broker of its own, in this process.
type kafkaTrial struct {
	kafkaLoad
	brokers []string

	// A value starts with its key's number, its place among that key's records,
	// and whether it fails once. Calls for one key never overlap, so these need no lock.
	keys [kafkaKeys]struct {
		next   uint32
		failed bool
	}
	end       time.Time
	succeeded atomic.Int64
	stop      context.CancelCauseFunc
}

var errDone = errors.New("all the records have succeeded")

func (t *kafkaTrial) call(value []byte) error {
	if t.callTime > 0 {
		time.Sleep(t.callTime)
	}
	number, place := binary.BigEndian.Uint32(value), binary.BigEndian.Uint32(value[4:])
	key := &t.keys[number]
	if place != key.next {
		t.stop(fmt.Errorf("key %d got its record %d, but %d was next", number, place, key.next))
	}
	if value[8] == 1 && !key.failed {
		key.failed = true
		return errFlaky
	}
	key.next, key.failed = place+1, false
	if t.succeeded.Add(1) == int64(t.records) {
		t.end = time.Now()
		t.stop(errDone)
	}
	return nil
}

func (l kafkaLoad) timed(name string, member kafkaMember) contender {
	l.records = scaled(l.records)
	return contender{name, func() []float64 { return l.run(member) }}
}

// run times the members until the last call. For one, the time starts before its client does, so that
// no large first fetch is free. For several, it starts once they have shared out the partitions.
func (l kafkaLoad) run(member kafkaMember) []float64 {
	broker := must(kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(int32(l.partitions), kafkaTopic)))
	defer broker.Close()
	ctx, stop := context.WithCancelCause(context.Background())
	t := &kafkaTrial{kafkaLoad: l, brokers: broker.ListenAddrs(), stop: stop}

	var start time.Time
	var filling sync.WaitGroup
	if l.members == 1 {
		t.fill()
		start = time.Now()
	} else {
		filling.Go(func() {
			must(broker.WaitGroupInfo(ctx, kafkaTopic, l.isShared))
			start = time.Now()
			t.fill()
		})
	}
	together(l.members, func() {
		stop(member(ctx, t))
		if cause := context.Cause(ctx); !errors.Is(cause, errDone) {
			panic(cause)
		}
	})
	filling.Wait()
	return rateOver(l.records, t.end.Sub(start))
}

func (l kafkaLoad) isShared(g *kfake.GroupInfo) bool {
	if g == nil || g.State != "Stable" || len(g.Members) != l.members || g.NumAssigned() != l.partitions {
		return false
	}
	for _, m := range g.Members {
		if m.NumAssigned() < l.partitions/l.members {
			return false
		}
	}
	return true
}

// fill writes the same records each time, with random keys.
func (t *kafkaTrial) fill() {
	producer := must(kgo.NewClient(kgo.SeedBrokers(t.brokers...), kgo.DefaultProduceTopic(kafkaTopic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(64<<10)))
	defer producer.Close()
	var names [kafkaKeys][]byte
	for number := range names {
		names[number] = fmt.Append(nil, "key-", number)
	}
	var places [kafkaKeys]uint32
	random, written := rand.New(rand.NewPCG(1, 2)), kgo.AbortingFirstErrPromise(producer)
	for range t.records {
		number, value := random.IntN(kafkaKeys), make([]byte, t.valueSize)
		binary.BigEndian.PutUint32(value, uint32(number))
		binary.BigEndian.PutUint32(value[4:], places[number])
		places[number]++
		if random.Float64() < t.failOnce {
			value[8] = 1
		}
		producer.Produce(context.Background(), &kgo.Record{Key: names[number], Value: value, Partition: int32(number % t.partitions)}, written.Promise())
	}
	check(written.Err())
}
