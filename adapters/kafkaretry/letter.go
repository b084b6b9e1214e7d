package kafkaretry

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/retrypipe/retrypipe/internal/broker"
	"github.com/retrypipe/retrypipe/pipeline"
)

// The headers that a dead letter has after the original's. Each is named "Retrypipe-" and
// the rest of its name here. docs/kafka.md says what each holds.
const (
	HeaderTopic     = "Retrypipe-Topic"
	HeaderPartition = "Retrypipe-Partition"
	HeaderOffset    = "Retrypipe-Offset"
	HeaderGroup     = "Retrypipe-Group"
	HeaderTime      = broker.HeaderTime
	HeaderStage     = broker.HeaderStage
	HeaderError     = broker.HeaderError
	HeaderOutcome   = broker.HeaderOutcome
	HeaderAttempts  = broker.HeaderAttempts
	HeaderOmitted   = "Retrypipe-Omitted"

	// OriginalPrefix, "Retrypipe-Original-", goes before each original header that starts with "Retrypipe-".
	OriginalPrefix = broker.OriginalPrefix
)

// A letter is one record of a failure.
type letter struct {
	record  *kgo.Record
	origin  origin
	failure *pipeline.Failure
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

func newLetters(topic string, failures []pipeline.Failure) (letters []letter, err error) {
	for i, f := range failures {
		if len(f.Origins) == 0 {
			return nil, fmt.Errorf("the failure at %q was made from no Kafka record, so it has no dead letter; its error: %v", f.Stage, f.Err) //nolint:errorlint // The item's error is not the cause.
		}
		for _, value := range f.Origins {
			r, _ := value.(*kgo.Record)
			if r == nil {
				return nil, fmt.Errorf("the failure at %q was made from a %T, which is no Kafka record", f.Stage, value)
			}
			from := originOf(r)
			if from.topic == topic {
				return nil, fmt.Errorf("%v cannot be a dead letter in its own topic, where it would be read again", from)
			}
			letters = append(letters, letter{r, from, &failures[i]})
		}
	}
	return letters, nil
}

func (l letter) whole(topic string) *kgo.Record {
	var names []string
	for _, h := range l.record.Headers {
		names = append(names, h.Key)
	}
	inLetter := broker.NamesInLetter(slices.Values(names))
	var headers []kgo.RecordHeader
	for _, h := range l.record.Headers {
		if name, kept := inLetter[h.Key]; kept {
			headers = append(headers, kgo.RecordHeader{Key: name, Value: h.Value})
		}
	}
	return &kgo.Record{Topic: topic, Key: l.record.Key, Value: l.record.Value, Headers: l.appendHeaders(headers)}
}

// reference stands for a record that is too large. It has a value, so that no replay takes it for a deletion.
func (l letter) reference(topic string) *kgo.Record {
	omitted := kgo.RecordHeader{Key: HeaderOmitted, Value: []byte(strconv.Itoa(recordSize(l.record)))}
	value := fmt.Appendf(nil, "The record at %v is too large for a dead letter.", l.origin)
	return &kgo.Record{Topic: topic, Value: value, Headers: append(l.appendHeaders(nil), omitted)}
}

func (l letter) appendHeaders(headers []kgo.RecordHeader) []kgo.RecordHeader {
	add := func(key, value string) { headers = append(headers, kgo.RecordHeader{Key: key, Value: []byte(value)}) }
	add(HeaderTopic, l.origin.topic)
	add(HeaderPartition, strconv.Itoa(int(l.origin.number)))
	add(HeaderOffset, strconv.FormatInt(l.origin.offset, 10))
	add(HeaderGroup, l.origin.group)
	for _, h := range broker.FailureHeaders(l.record.Timestamp, *l.failure, broker.MaxErrorSize) {
		add(h.Name, h.Value)
	}
	return headers
}

// ownLetters returns a test for the dead letters that a pattern matches by accident: those
// of this group, and those of a topic that the member reads itself.
func (m *member) ownLetters() func(*kgo.Record) bool {
	if !option[bool](m.options, kgo.ConsumeRegex) {
		return func(*kgo.Record) bool { return false }
	}
	topics := m.client.GetConsumeTopics()
	return func(r *kgo.Record) bool {
		var topic, group string
		for _, h := range r.Headers {
			switch h.Key {
			case HeaderTopic:
				topic = string(h.Value)
			case HeaderGroup:
				group = string(h.Value)
			}
		}
		wasSentBack := topic == r.Topic
		return topic != "" && !wasSentBack && (group == m.config.Group || slices.Contains(topics, topic))
	}
}
