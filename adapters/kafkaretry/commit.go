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

	"github.com/retrypipe/retrypipe/internal/wakeup"
)

const (
	commitTimeout    = 10 * time.Second
	commitRetryDelay = 100 * time.Millisecond
)

// committed is a partition's commit.
type committed struct {
	kgo.EpochOffset
	metadata string
}

// byPartition has a value for each topic and partition, as the client takes them.
type byPartition[T any] map[string]map[int32]T

func (b byPartition[T]) set(id topicPartition, value T) {
	if b[id.topic] == nil {
		b[id.topic] = map[int32]T{}
	}
	b[id.topic][id.number] = value
}

// snapshot returns what to commit for p now, with at most limit bytes of metadata.
func (m *member) snapshot(p *partition, limit int) committed {
	at := p.ledger.commitOffset()
	note := encodeCrashNote(commitID{p.group, p.topicPartition, at.Offset}, m.crashNote(p, at.Offset))
	if len(note) > limit {
		note = ""
	}
	return committed{at, note + p.ledger.metadata(p.group, p.topicPartition, limit-len(note))}
}

// commitAll commits every partition, and reports whether that succeeded.
func (m *member) commitAll() bool {
	err := m.commit(m.ctx, m.partitionsWhere(anyPartition))
	m.noteError("a commit failed", err)
	return err == nil
}

// commitAndRemove makes the partitions' last commit. It retries for commitTimeout.
func (m *member) commitAndRemove(ctx context.Context, partitions []*partition) error {
	if len(partitions) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	err := m.commit(ctx, partitions)
	for err != nil && !isPermanent(err) && wakeup.Sleep(ctx, commitRetryDelay) {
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
func (m *member) abortCommit() { m.commits.interrupt(func() {}) }

// commit sends what has changed, for those of the partitions that the member
// still owns. Commits never overlap, so an offset cannot move back.
func (m *member) commit(ctx context.Context, partitions []*partition) error {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	return m.commits.take(ctx, func(ctx context.Context) error {
		err := m.send(ctx, partitions)
		for (errors.Is(err, kerr.OffsetMetadataTooLarge) || errors.Is(err, kerr.InvalidCommitOffsetSize)) && m.metadataLimit > 0 {
			m.metadataLimit /= 2 // This broker allows less than the default.
			err = m.send(ctx, partitions)
		}
		if isPermanent(err) {
			m.fail(err)
		}
		return err
	})
}

func (m *member) send(ctx context.Context, partitions []*partition) (err error) {
	offsets, sent := byPartition[kgo.EpochOffset]{}, byPartition[*committed]{}
	m.mu.Lock()
	for _, p := range partitions {
		if now := m.snapshot(p, m.metadataLimit); m.owns(p) && now.Offset >= 0 && (p.stored == nil || now != *p.stored) {
			offsets.set(p.topicPartition, now.EpochOffset)
			sent.set(p.topicPartition, &now)
			p.stored = nil // A commit that fails may still be stored.
		}
	}
	m.mu.Unlock()

	ctx = kgo.PreCommitFnContext(ctx, func(request *kmsg.OffsetCommitRequest) error {
		for _, topic := range request.Topics {
			for i, p := range topic.Partitions {
				topic.Partitions[i].Metadata = &sent[topic.Topic][p.Partition].metadata
			}
		}
		return nil
	})
	m.client.CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, failure error) {
		if err = failure; err == nil {
			err = worstRefusal(response)
		}
	})
	if err != nil {
		return fmt.Errorf("group %q cannot commit: %w", m.config.Group, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range partitions {
		p.stored = cmp.Or(sent[p.topic][p.number], p.stored)
	}
	return nil
}

func worstRefusal(response *kmsg.OffsetCommitResponse) (worst error) {
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode != 0 && !isPermanent(worst) {
				worst = kerr.ErrorForCode(p.ErrorCode)
			}
		}
	}
	return worst
}
