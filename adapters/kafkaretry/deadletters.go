package kafkaretry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/retrypipe/retrypipe/pipeline"
)

// DeadLetters returns a function for [pipeline.Stream.DeadLetters]. For each
// failure, it writes every record that the failed item was made from to topic,
// with its key, value and headers, and with the headers from [HeaderTopic] on.
// The letter of a record that is too large for that only says where the record is.
//
// It returns once the brokers have confirmed the letters. If they refuse one, if the
// topic is compacted, or if the failure was not made from records, it returns an error. That
// stops the pipeline, and the records are not committed. The caller closes producer.
func DeadLetters(producer *kgo.Client, topic string) func(context.Context, pipeline.Failure) error {
	write := DeadLetterBatches(producer, topic)
	return func(ctx context.Context, f pipeline.Failure) error { return write(ctx, []pipeline.Failure{f}) }
}

// DeadLetterBatches is [DeadLetters] for [pipeline.Stream.DeadLetterBatches], which
// writes many letters at once and does not hold up the records that succeed.
func DeadLetterBatches(producer *kgo.Client, topic string) func(context.Context, []pipeline.Failure) error {
	w := &letterWriter{producer: producer, topic: topic}
	return func(ctx context.Context, failures []pipeline.Failure) error { return named(w.write(ctx, failures)) }
}

type letterWriter struct {
	producer *kgo.Client
	topic    string
	checked  atomic.Bool // the topic is not compacted, or the producer may not ask
}

func (w *letterWriter) validate() error {
	switch {
	case w.producer == nil:
		return errors.New("the producer of DeadLetters is nil")
	case w.topic == "":
		return errors.New("the topic of DeadLetters is empty")
	case w.checked.Load():
		return nil
	case option[kgo.Acks](w.producer, kgo.RequiredAcks) == kgo.NoAck():
		return errors.New("the producer of DeadLetters has RequiredAcks(NoAck()), so no letter would be confirmed")
	case option[bool](w.producer, kgo.ManualFlushing):
		return errors.New("the producer of DeadLetters has ManualFlushing, so no letter would be sent")
	case option[bool](w.producer, kgo.DefaultProduceTopicAlways):
		return errors.New("the producer of DeadLetters has DefaultProduceTopicAlways, so letters would go to another topic")
	case option[string](w.producer, kgo.TransactionalID) != "":
		return errors.New("the producer of DeadLetters has a TransactionalID, so a confirmed letter could still be aborted")
	}
	return nil
}

func (w *letterWriter) write(ctx context.Context, failures []pipeline.Failure) error {
	letters, err := newLetters(w.topic, failures)
	if err := cmp.Or(w.validate(), err); err != nil || len(letters) == 0 {
		return err
	}
	if err := w.refuseCompaction(ctx); err != nil {
		return err
	}
	// Once it has sent a record, the client waits for the answer whatever ctx does.
	answer := make(chan error, 1)
	go func() { answer <- w.produce(ctx, letters) }()
	for {
		select {
		case err := <-answer: // Before, the brokers may have been away, or the topic not yet created.
			return cmp.Or(err, w.refuseCompaction(ctx))
		case <-time.After(lastingAfter):
			slog.Warn("kafkaretry: the brokers have not confirmed a dead letter yet", "topic", w.topic)
		case <-ctx.Done():
			return fmt.Errorf("topic %q has not confirmed the dead letter of %v: %w", w.topic, letters[0].origin, ctx.Err())
		}
	}
}

func (w *letterWriter) produce(ctx context.Context, letters []letter) error {
	records := make([]*kgo.Record, len(letters))
	for i, l := range letters {
		records[i] = l.whole(w.topic)
	}
	refused := map[*kgo.Record]error{}
	for _, result := range w.producer.ProduceSync(ctx, records...) {
		refused[result.Record] = result.Err
	}
	for i, l := range letters {
		err := refused[records[i]]
		if isTooLargeToWrite(err) && len(letters) > 1 { // A broker refuses a whole batch.
			err = w.producer.ProduceSync(ctx, l.whole(w.topic)).FirstErr()
		}
		if isTooLargeToWrite(err) {
			err = w.producer.ProduceSync(ctx, l.reference(w.topic)).FirstErr()
		}
		if err != nil {
			return fmt.Errorf("the dead letter of %v cannot be written to topic %q: %w", l.origin, w.topic, err)
		}
	}
	return nil
}

func isTooLargeToWrite(err error) bool {
	return errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge)
}

// refuseCompaction returns an error if the brokers say that the topic is compacted.
func (w *letterWriter) refuseCompaction(ctx context.Context) error {
	if w.checked.Load() {
		return nil
	}
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: w.topic, ConfigNames: []string{"cleanup.policy"}},
	}
	response, err := request.RequestWith(ctx, w.producer)
	if err != nil || len(response.Resources) == 0 {
		return nil //nolint:nilerr // The letter waits for the brokers, and the next call asks again.
	}
	topic := response.Resources[0]
	if slices.ContainsFunc(topic.Configs, func(c kmsg.DescribeConfigsResponseResourceConfig) bool {
		return c.Name == "cleanup.policy" && c.Value != nil && strings.Contains(*c.Value, "compact")
	}) {
		return fmt.Errorf("topic %q is compacted, so a dead letter would erase the earlier ones with its key; set its cleanup.policy to delete", w.topic)
	}
	w.checked.Store(!kerr.IsRetriable(kerr.ErrorForCode(topic.ErrorCode)))
	return nil
}
