package kafkaretry

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The timestamps that ask ListOffsets for the ends of a log.
const logEnd, logStart = -1, -2

// exactOffset returns the offset that o names, or -1 if that depends on the log.
func exactOffset(o kgo.Offset) int64 {
	if at := o.EpochOffset().Offset; at >= 0 && o == o.Relative(0) {
		return at
	}
	return -1
}

// pinStart makes an exact offset of each start, such as "the end", at which no record is waiting.
// The member can then commit it. Otherwise the next owner of a quiet partition would start at a
// later end, and skip what was written in between.
func pinStart(ctx context.Context, client *kgo.Client, offsets startOffsets) error {
	ends, starts, mayMove := map[topicPartition]int64{}, map[topicPartition]int64{}, false
	for topic, numbers := range offsets {
		for number, o := range numbers {
			id, at := topicPartition{topic, number}, o.EpochOffset().Offset
			if exactOffset(o) >= 0 || o == o.AtCommitted() {
				continue
			}
			ends[id], starts[id], mayMove = logEnd, logStart, mayMove || at != logStart
			if o == o.AtEnd().Relative(0) || (at >= 0 && o == o.AfterMilli(at)) {
				starts[id] = at
			}
		}
	}
	if err := errors.Join(listOffsets(ctx, client, ends), listOffsets(ctx, client, starts)); err != nil {
		if mayMove {
			return fmt.Errorf("cannot find where to start: %w", err) // The client joins again.
		}
		return nil
	}
	for id, end := range ends {
		o := offsets[id.topic][id.number]
		if start := starts[id]; start < 0 || start >= end {
			offsets[id.topic][id.number] = o.At(end).Relative(0)
		}
	}
	return nil
}

// listOffsets replaces each timestamp with the first offset from then on, or -1 if there is none.
func listOffsets(ctx context.Context, client *kgo.Client, times map[topicPartition]int64) error {
	if len(times) == 0 {
		return nil
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = option[int8](client, kgo.FetchIsolationLevel)
	for id, timestamp := range times { // The client merges the entries of a topic.
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp = id.number, timestamp
		request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: id.topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}})
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			times[topicPartition{topic.Topic, p.Partition}], err = p.Offset, cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
		}
	}
	return err
}
