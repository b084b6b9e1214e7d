package main

import (
	"cmp"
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

func init() {
	suites = append(suites,
		suite{"kafka-clean", 90, kafkaClean}, suite{"kafka-flaky", 91, kafkaFlaky}, suite{"kafka-members", 92, kafkaMembers})
}

const (
	kafkaKeys       = 1000
	kafkaWorkers    = 64
	kafkaRetryDelay = 100 * ms
	kafkaTopic      = "records"
)

// kafkaLoad is a topic, and what a call for one of its records costs.
type kafkaLoad struct {
	records, partitions int
	valueSize           int // 0 means 100 bytes
	members             int
	timed               int // the clock stops after this many have succeeded; 0 means all
	callTime            time.Duration
	failOnce            float64 // the share of records whose first call fails
}

// A kafkaMember consumes until ctx ends. It retries a call after kafkaRetryDelay.
type kafkaMember func(ctx context.Context, t *kafkaTrial) error

// kafkaClean has two tables for each kind of topic, since the harness gives the
// lead of its first row: the source alone, and the source with a stage.
func kafkaClean(h *harness) error {
	for _, load := range []kafkaLoad{
		{records: h.size(1_000_000), valueSize: 100, partitions: 4},
		{records: h.size(1_000_000), valueSize: 100, partitions: 400},
		{records: h.size(400_000), valueSize: 1000, partitions: 4},
	} {
		load.members = 1
		title := fmt.Sprintf("kafka: no failures, calls that cost nothing, records of %d bytes in %d partitions", load.valueSize, load.partitions)
		bare := load.contender("franz-go, a loop that polls and commits", franzLoop(true))
		err := h.compare(title+"; one call at a time", itemsPerSecond,
			load.contender("retrypipe", retrypipeLoop), bare, load.contender("franz-go, a loop with autocommit", franzLoop(false)))
		if err != nil {
			return err
		}
		err = h.compare(title+"; 64 workers, each key in order", itemsPerSecond,
			load.contender("retrypipe, with a stage", retrypipeMember), bare, load.contender("franz-go, 64 workers by key hash", franzByKey))
		if err != nil {
			return err
		}
	}
	return nil
}

func kafkaFlaky(h *harness) error {
	// The slower a contender is, the fewer records it gets.
	load := func(records int) kafkaLoad {
		return kafkaLoad{records: h.size(records), partitions: 4, members: 1, callTime: 2 * ms, failOnce: 0.1}
	}
	return h.compare("kafka: 2 ms calls, 10% fail once for 100 ms, each key in order", itemsPerSecond,
		load(200_000).contender("retrypipe", retrypipeMember),
		contender{"the most that 64 workers can do", load(30_000).callsAlone},
		load(20_000).contender("franz-go, 64 workers by key hash", franzByKey),
		load(600).contender("franz-go, a goroutine for each partition", franzByPartition),
		load(600).contender("watermill-kafka", watermillMember),
	)
}

// With 4 partitions, one of three members has half of the records, so the whole
// topic cannot take less than half the time. That table times the first half of
// the topic, when all three have work.
func kafkaMembers(h *harness) error {
	n := h.size(24_000)
	for _, load := range []kafkaLoad{{records: 2 * n, timed: n, partitions: 4}, {records: n, timed: n, partitions: 12}} {
		load.callTime = 10 * ms
		three, one := load, load
		three.members, one.members = 3, 1
		title := fmt.Sprintf("kafka: 10 ms calls; %d partitions, until %d%% of the topic is done", load.partitions, 100*load.timed/load.records)
		if err := h.compare(title, itemsPerSecond, three.contender("three members", retrypipeMember), one.contender("one member", retrypipeMember)); err != nil {
			return err
		}
	}
	return nil
}

// callsAlone makes the calls and the retries, with no Kafka, no order and no waits.
func (l kafkaLoad) callsAlone() ([]float64, error) {
	return rate(l.records, func() error {
		var calls atomic.Int64
		var workers sync.WaitGroup
		for range kafkaWorkers {
			workers.Go(func() {
				for calls.Add(1) <= int64(float64(l.records)*(1+l.failOnce)) {
					time.Sleep(l.callTime)
				}
			})
		}
		workers.Wait()
		return nil
	})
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
	start, end time.Time
	succeeded  atomic.Int64
	stop       context.CancelCauseFunc
}

var errTimed = errors.New("enough records have succeeded")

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
	if t.succeeded.Add(1) == int64(t.timed) {
		t.end = time.Now()
		t.stop(errTimed)
	}
	return nil
}

func (l kafkaLoad) contender(name string, member kafkaMember) contender {
	if l.timed == 0 {
		l.timed = l.records
	}
	return contender{name, func() ([]float64, error) { return l.run(member) }}
}

// run times the members until the last call. For one, the time starts before its client does, so that
// no large first fetch is free. For several, it starts once they have shared out the partitions.
func (l kafkaLoad) run(member kafkaMember) ([]float64, error) {
	broker, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(int32(l.partitions), kafkaTopic))
	if err != nil {
		return nil, err
	}
	defer broker.Close()
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	t := &kafkaTrial{kafkaLoad: l, brokers: broker.ListenAddrs(), stop: stop}

	var members sync.WaitGroup
	join := func() {
		for range l.members {
			members.Go(func() { stop(member(ctx, t)) })
		}
	}
	if l.members == 1 {
		err = t.fill(ctx)
		t.start = time.Now()
		join()
	} else { // No record comes until the partitions are shared out.
		join()
		_, err = broker.WaitGroupInfo(ctx, kafkaTopic, l.isShared)
		t.start = time.Now()
		err = errors.Join(err, t.fill(context.Background()))
	}
	if err != nil {
		stop(err)
	}
	members.Wait()
	if cause := context.Cause(ctx); !errors.Is(cause, errTimed) {
		return nil, cause
	}
	return []float64{float64(l.timed) / t.end.Sub(t.start).Seconds()}, nil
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
func (t *kafkaTrial) fill(ctx context.Context) error {
	producer, err := kgo.NewClient(kgo.SeedBrokers(t.brokers...), kgo.DefaultProduceTopic(kafkaTopic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(64<<10))
	if err != nil {
		return err
	}
	defer producer.Close()
	var names [kafkaKeys][]byte
	for number := range names {
		names[number] = fmt.Append(nil, "key-", number)
	}
	var places [kafkaKeys]uint32
	random, written := rand.New(rand.NewPCG(1, 2)), kgo.AbortingFirstErrPromise(producer)
	for range t.records {
		number, value := random.IntN(kafkaKeys), make([]byte, cmp.Or(t.valueSize, 100))
		binary.BigEndian.PutUint32(value, uint32(number))
		binary.BigEndian.PutUint32(value[4:], places[number])
		places[number]++
		if random.Float64() < t.failOnce {
			value[8] = 1
		}
		producer.Produce(ctx, &kgo.Record{Key: names[number], Value: value, Partition: int32(number % t.partitions)}, written.Promise())
	}
	return written.Err()
}
