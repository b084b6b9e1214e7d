package kafkaretry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	commitTimeout    = 10 * time.Second
	commitRetryDelay = 100 * time.Millisecond
)

const cannotCommit = "a commit failed"

var notCommitted = committed{EpochOffset: kgo.EpochOffset{Epoch: -1, Offset: -1}}

// A snapshot is one partition's part of a commit.
type snapshot struct {
	partition *partition
	committed
}

// snapshot returns what to commit now, with at most limit bytes of metadata.
func (p *partition) snapshot(limit int) committed {
	at := p.ledger.commitOffset()
	note := encodeCrashNote(commitID{p.group, p.topicPartition, at.Offset}, p.crashNote(at.Offset))
	if len(note) > limit {
		note = ""
	}
	return committed{at, note + p.ledger.metadata(p.group, p.topicPartition, limit-len(note))}
}

// commitOffsets has an offset for each topic and partition, as the client takes them.
type commitOffsets map[string]map[int32]kgo.EpochOffset

func (o commitOffsets) set(id topicPartition, offset kgo.EpochOffset) {
	if o[id.topic] == nil {
		o[id.topic] = map[int32]kgo.EpochOffset{}
	}
	o[id.topic][id.number] = offset
}

func (m *member) commitPeriodically() {
	for sleep(m.ctx, m.config.CommitEvery) {
		m.noteError(cannotCommit, m.commit(m.ctx, m.assigned()))
	}
}

// commitAndRemove makes the partitions' last commit. It retries for commitTimeout.
func (m *member) commitAndRemove(ctx context.Context, partitions []*partition) error {
	if len(partitions) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	err := m.commit(ctx, partitions)
	for err != nil && !isPermanent(err) && sleep(ctx, commitRetryDelay) {
		latest := m.commit(ctx, partitions)
		if latest == nil || ctx.Err() == nil { // The broker's answer says more than the timeout.
			err = latest
		}
	}
	m.remove(partitions)
	if err != nil {
		m.abortCommit()
		return fmt.Errorf("the last commit failed, so finished records will come again: %w", err)
	}
	return nil
}

// abortCommit returns once no commit is under way. The client could otherwise
// send one that is waiting after it has joined the group again.
func (m *member) abortCommit() {
	m.mu.Lock()
	m.cancelCommit()
	m.mu.Unlock()
	m.commitLock <- struct{}{}
	<-m.commitLock
}

// commit sends what has changed, for those of the partitions that the member
// still owns. Commits never overlap, so an offset cannot move back.
func (m *member) commit(ctx context.Context, partitions []*partition) error {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	select {
	case m.commitLock <- struct{}{}:
		defer func() { <-m.commitLock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	m.mu.Lock()
	m.cancelCommit = cancel
	m.mu.Unlock()

	err := m.send(ctx, m.snapshots(partitions))
	for isTooLarge(err) && m.metadataLimit > 0 { // This broker allows less than the default.
		m.metadataLimit /= 2
		err = m.send(ctx, m.snapshots(partitions))
	}
	if isPermanent(err) {
		m.fail(err)
	}
	return err
}

func isTooLarge(err error) bool {
	return errors.Is(err, kerr.OffsetMetadataTooLarge) || errors.Is(err, kerr.InvalidCommitOffsetSize)
}

func (m *member) snapshots(partitions []*partition) map[topicPartition]snapshot {
	m.mu.Lock()
	defer m.mu.Unlock()
	snapshots := map[topicPartition]snapshot{}
	for _, p := range partitions {
		if now := p.snapshot(m.metadataLimit); m.owns(p) && now.Offset >= 0 && now != p.stored {
			snapshots[p.topicPartition], p.stored = snapshot{p, now}, notCommitted // A commit that fails may still be stored.
		}
	}
	return snapshots
}

func (m *member) send(ctx context.Context, snapshots map[topicPartition]snapshot) (err error) {
	offsets := commitOffsets{}
	for id, s := range snapshots {
		offsets.set(id, s.EpochOffset)
	}
	ctx = kgo.PreCommitFnContext(ctx, func(request *kmsg.OffsetCommitRequest) error {
		for _, topic := range request.Topics {
			for i, p := range topic.Partitions {
				topic.Partitions[i].Metadata = new(snapshots[topicPartition{topic.Topic, p.Partition}].metadata)
			}
		}
		return nil
	})
	m.client.CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, request *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, failure error) {
		err = failure
		if failure == nil {
			err = m.recordCommit(snapshots, request, response)
		}
	})
	if err != nil {
		return fmt.Errorf("group %q cannot commit: %w", m.config.Group, err)
	}
	return nil
}

// recordCommit notes which snapshots the broker has stored, and returns the worst error.
func (m *member) recordCommit(snapshots map[topicPartition]snapshot, request *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse) (worst error) {
	names := map[[16]byte]string{} // From version 10 on, a response has only the topics' IDs.
	for _, topic := range request.Topics {
		names[topic.TopicID] = topic.Topic
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			id := topicPartition{cmp.Or(topic.Topic, names[topic.TopicID]), p.Partition}
			s, sent := snapshots[id]
			switch err := kerr.ErrorForCode(p.ErrorCode); {
			case err == nil && sent:
				s.partition.stored = s.committed
			case err != nil && !isPermanent(worst):
				worst = fmt.Errorf("%v: %w", id, err)
			}
		}
	}
	return worst
}
