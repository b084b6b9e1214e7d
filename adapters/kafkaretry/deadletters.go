package kafkaretry

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/retrypipe/retrypipe/pipeline"
)

// The headers that a dead letter has after the original's. docs/kafka.md says what each holds.
const (
	HeaderTopic     = "Retrypipe-Topic"
	HeaderPartition = "Retrypipe-Partition"
	HeaderOffset    = "Retrypipe-Offset"
	HeaderGroup     = "Retrypipe-Group"
	HeaderTime      = "Retrypipe-Time"
	HeaderStage     = "Retrypipe-Stage"
	HeaderError     = "Retrypipe-Error"
	HeaderOutcome   = "Retrypipe-Outcome"
	HeaderAttempts  = "Retrypipe-Attempts"

	// OriginalPrefix goes before each original header that starts with "Retrypipe-".
	OriginalPrefix = "Retrypipe-Original-"
)

const maxErrorSize = 1 << 10

// DeadLetters returns a function for [pipeline.Stream.DeadLetters]. For each
// failure, it writes every record that the failed item was made from to topic,
// with its key, value and headers, and with the headers from [HeaderTopic] on.
//
// It returns once the brokers have confirmed the letters. If they refuse one, or
// the failure was not made from records, it returns an error. That stops the
// pipeline, and the records are not committed. The caller closes producer.
func DeadLetters(producer *kgo.Client, topic string) func(context.Context, pipeline.Failure) error {
	invalid := validateProducer(producer, topic)
	return func(ctx context.Context, f pipeline.Failure) error {
		if invalid != nil {
			return named(invalid)
		}
		return named(writeLetters(ctx, producer, topic, f))
	}
}

func validateProducer(producer *kgo.Client, topic string) error {
	switch {
	case producer == nil:
		return errors.New("the producer of DeadLetters is nil")
	case topic == "":
		return errors.New("the topic of DeadLetters is empty")
	case option[kgo.Acks](producer, kgo.RequiredAcks) == kgo.NoAck():
		return errors.New("the producer of DeadLetters has RequiredAcks(NoAck()), so no letter would be confirmed")
	case option[bool](producer, kgo.ManualFlushing):
		return errors.New("the producer of DeadLetters has ManualFlushing, so no letter would be sent")
	case option[bool](producer, kgo.DefaultProduceTopicAlways):
		return errors.New("the producer of DeadLetters has DefaultProduceTopicAlways, so letters would go to another topic")
	case option[string](producer, kgo.TransactionalID) != "":
		return errors.New("the producer of DeadLetters has a TransactionalID, so a confirmed letter could still be aborted")
	}
	return nil
}

func writeLetters(ctx context.Context, producer *kgo.Client, topic string, f pipeline.Failure) error {
	if len(f.Origins) == 0 {
		return fmt.Errorf("the failure at %q was made from no Kafka record, so it has no dead letter; its error: %v", f.Stage, f.Err) //nolint:errorlint // The item's error is not the cause.
	}
	var letters []*kgo.Record
	sources := map[*kgo.Record]origin{}
	for _, value := range f.Origins {
		r, _ := value.(*kgo.Record)
		if r == nil {
			return fmt.Errorf("the failure at %q was made from a %T, which is no Kafka record", f.Stage, value)
		}
		from := originOf(r)
		if from.topic == topic {
			return fmt.Errorf("%v cannot be a dead letter in its own topic, where it would be read again", from)
		}
		letter := &kgo.Record{Topic: topic, Key: r.Key, Value: r.Value, Headers: letterHeaders(r, from, f)}
		letters, sources[letter] = append(letters, letter), from
	}

	// Once it has sent a record, the client waits for the answer whatever ctx does.
	answer := make(chan kgo.ProduceResults, 1)
	go func() { answer <- producer.ProduceSync(ctx, letters...) }()
	select {
	case results := <-answer:
		for _, result := range results {
			if result.Err != nil {
				return fmt.Errorf("the dead letter of %v, of %d bytes, cannot be written to topic %q: %w",
					sources[result.Record], recordSize(result.Record), topic, result.Err)
			}
		}
		return nil
	case <-ctx.Done():
		return fmt.Errorf("topic %q has not confirmed the dead letter of %v: %w", topic, sources[letters[0]], ctx.Err())
	}
}

// origin is where a record was read.
type origin struct {
	topicPartition
	offset int64
	group  string
}

func originOf(r *kgo.Record) origin {
	if e := entryOf(r); e != nil {
		return origin{e.partition.topicPartition, e.offset, e.partition.group}
	}
	return origin{topicPartition{r.Topic, r.Partition}, r.Offset, ""}
}

func (o origin) String() string { return fmt.Sprintf("offset %d in %v", o.offset, o.topicPartition) }

func letterHeaders(r *kgo.Record, from origin, f pipeline.Failure) []kgo.RecordHeader {
	var headers []kgo.RecordHeader
	for _, h := range r.Headers {
		if strings.HasPrefix(strings.ToLower(h.Key), "retrypipe-") {
			h.Key = OriginalPrefix + h.Key
		}
		headers = append(headers, h)
	}
	add := func(key, value string) { headers = append(headers, kgo.RecordHeader{Key: key, Value: []byte(value)}) }
	add(HeaderTopic, from.topic)
	add(HeaderPartition, strconv.Itoa(int(from.number)))
	add(HeaderOffset, strconv.FormatInt(from.offset, 10))
	add(HeaderGroup, from.group)
	add(HeaderTime, r.Timestamp.UTC().Format(time.RFC3339Nano))
	add(HeaderStage, f.Stage)
	add(HeaderError, oneLine(fmt.Sprint(f.Err), maxErrorSize))
	add(HeaderOutcome, f.Outcome.String())
	add(HeaderAttempts, strconv.Itoa(f.Attempts))
	return headers
}

// oneLine returns at most size bytes of text, in UTF-8 and with no control characters.
func oneLine(text string, size int) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, strings.ToValidUTF8(text[:min(len(text), size)], ""))
}
