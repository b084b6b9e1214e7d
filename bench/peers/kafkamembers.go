package main

import (
	"context"
	"errors"
	"hash/maphash"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/retrypipe/retrypipe/adapters/kafkaretry"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// clientOptions has a short heartbeat, only so that a group forms quickly.
func (t *kafkaTrial) clientOptions(more ...kgo.Opt) []kgo.Opt {
	return append(more, kgo.SeedBrokers(t.brokers...), kgo.HeartbeatInterval(200*ms))
}

func (t *kafkaTrial) consume() pipeline.Stream[*kgo.Record] {
	return kafkaretry.Consume(kafkaretry.Config{Client: t.clientOptions(), Group: kafkaTopic, Topics: []string{kafkaTopic}})
}

func retrypipeMember(ctx context.Context, t *kafkaTrial) error {
	call := func(_ context.Context, r *kgo.Record) (struct{}, error) { return struct{}{}, t.call(r.Value) }
	return pipeline.Then(t.consume(), stage.Retry(call, stage.Config[*kgo.Record]{
		Workers: workers,
		Key:     func(r *kgo.Record) string { return string(r.Key) },
		Policy:  stage.Policy{Backoff: strategy.Fixed(kafkaRetryDelay)},
	})).Drain(ctx)
}

func retrypipeLoop(ctx context.Context, t *kafkaTrial) error {
	return t.consume().ForEach(ctx, func(_ context.Context, r *kgo.Record) error { return t.call(r.Value) })
}

func (t *kafkaTrial) franzClient(more ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(t.clientOptions(append(more, kgo.ConsumerGroup(kafkaTopic), kgo.ConsumeTopics(kafkaTopic))...)...))
}

// callUntilDone retries in place, which is what keeps the later records in order.
func (t *kafkaTrial) callUntilDone(value []byte) {
	for t.call(value) != nil {
		time.Sleep(kafkaRetryDelay)
	}
}

func franzLoop(ctx context.Context, t *kafkaTrial) (err error) {
	client := t.franzClient(kgo.DisableAutoCommit())
	defer client.Close()
	for err == nil {
		fetches := client.PollFetches(ctx)
		fetches.EachRecord(func(r *kgo.Record) { t.callUntilDone(r.Value) })
		err = errors.Join(fetches.Err(), client.CommitUncommittedOffsets(ctx))
	}
	return err
}

func franzByPartition(ctx context.Context, t *kafkaTrial) error {
	return t.franzPool(ctx, t.partitions, func(r *kgo.Record) int { return int(r.Partition) })
}

func franzByKey(ctx context.Context, t *kafkaTrial) error {
	seed := maphash.MakeSeed()
	return t.franzPool(ctx, workers, func(r *kgo.Record) int { return int(maphash.Bytes(seed, r.Key) % workers) })
}

// franzPool gives each worker a long queue, and leaves commits to
// autocommit. That could lose records in a crash, but nothing is faster.
func (t *kafkaTrial) franzPool(ctx context.Context, workers int, workerOf func(*kgo.Record) int) (err error) {
	client := t.franzClient()
	defer client.Close()
	var running sync.WaitGroup
	defer running.Wait()
	queues := make([]chan *kgo.Record, workers)
	for i := range queues {
		queues[i] = make(chan *kgo.Record, min(t.records, 20_000))
		defer close(queues[i])
		running.Go(func() {
			for r := range queues[i] {
				t.callUntilDone(r.Value)
			}
		})
	}
	for err == nil {
		fetches := client.PollFetches(ctx)
		fetches.EachRecord(func(r *kgo.Record) { queues[workerOf(r)] <- r })
		err = fetches.Err()
	}
	return err
}

// watermillMember handles each message on a goroutine, as Watermill's router does.
// The subscriber sends a partition's next message once the last is acknowledged.
func watermillMember(ctx context.Context, t *kafkaTrial) error {
	config := kafka.DefaultSaramaSubscriberConfig()
	config.Version, config.Consumer.Offsets.Initial = sarama.V3_6_0_0, sarama.OffsetOldest
	subscriber := must(kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: t.brokers, ConsumerGroup: kafkaTopic, Unmarshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: config,
	}, nil))
	defer subscriber.Close()
	var running sync.WaitGroup
	defer running.Wait()
	for message := range must(subscriber.Subscribe(ctx, kafkaTopic)) {
		running.Go(func() {
			t.callUntilDone(message.Payload)
			message.Ack()
		})
	}
	return ctx.Err()
}
