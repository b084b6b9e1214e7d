package kafkaretry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// startTimeout is how long a member waits at its start for the brokers, and
	// for a topic that was only just created.
	startTimeout = 3 * time.Second
	// deletedAfter is how long a topic must stay unknown to count as deleted. A
	// broker that has just restarted may not know it yet.
	deletedAfter = time.Minute
)

// recoverableErrors are not retriable as requests, but the client recovers from them,
// mostly by joining the group again.
var recoverableErrors = []*kerr.Error{
	kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.StaleMemberEpoch,
	kerr.FencedMemberEpoch, kerr.GroupIDNotFound, kerr.FencedLeaderEpoch, kerr.UnknownServerError,
}

// isPermanent reports whether a broker has refused something that it will go on
// refusing, such as for want of a permission.
func isPermanent(err error) bool {
	refusal, found := errors.AsType[*kerr.Error](err)
	return found && !refusal.Retriable && !slices.Contains(recoverableErrors, refusal)
}

func isUnknownTopic(err error) bool {
	return errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.UnknownTopicID)
}

// checkTopics returns an error if the brokers cannot be reached or lack a topic.
// The client alone would wait for either in silence.
func (m *member) checkTopics(ctx context.Context) error {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = option[bool](m.client, kgo.AllowAutoTopicCreation)
	request.Topics = []kmsg.MetadataRequestTopic{} // Nil would ask for all.
	if !option[bool](m.client, kgo.ConsumeRegex) {
		for _, topic := range m.config.Topics {
			request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
		}
	}
	deadline := time.Now().Add(startTimeout)
	err := m.requestTopics(ctx, request)
	for err != nil && !isPermanent(err) && time.Now().Before(deadline) && sleep(ctx, startTimeout/10) {
		err = m.requestTopics(ctx, request)
	}
	return err
}

func (m *member) requestTopics(ctx context.Context, request *kmsg.MetadataRequest) error {
	response, err := request.RequestWith(ctx, m.client)
	if err != nil {
		return fmt.Errorf("cannot connect to the brokers: %w", err)
	}
	for _, topic := range response.Topics {
		err := kerr.ErrorForCode(topic.ErrorCode)
		if topic.Topic != nil && (isUnknownTopic(err) || isPermanent(err)) {
			return fmt.Errorf("cannot read topic %q: %w", *topic.Topic, err)
		}
	}
	return nil
}

// missingTopics has, for each topic that the brokers say they do not know, when
// they first and last said so.
type missingTopics map[string]struct{ first, last time.Time }

// deleted notes one more such answer, and reports whether they have gone on for deletedAfter.
func (missing missingTopics) deleted(topic string) bool {
	seen, now := missing[topic], time.Now()
	if now.Sub(seen.last) > deletedAfter/2 {
		seen.first = now
	}
	seen.last = now
	missing[topic] = seen
	return now.Sub(seen.first) >= deletedAfter
}

// checkFetchError returns nil for an error of a poll that the client recovers from.
func (m *member) checkFetchError(failure kgo.FetchError, missing missingTopics) error {
	err := failure.Err
	var passes bool
	switch {
	case errors.Is(err, errPollFull):
		return nil
	case isUnknownTopic(err) && failure.Topic != "":
		passes = option[bool](m.client, kgo.ConsumeRegex) || !missing.deleted(failure.Topic)
	case is[*kerr.Error](err), is[*kgo.ErrGroupSession](err):
		passes = !isPermanent(err)
	default:
		passes = errors.Is(err, context.Canceled) || is[*kgo.ErrDataLoss](err) ||
			kgo.IsRetryableBrokerErr(err) || is[net.Error](err) || errors.Is(err, io.EOF)
	}
	switch {
	case passes:
		m.warn("a poll returned an error, and the client goes on", err)
		return nil
	case failure.Topic == "":
		return fmt.Errorf("group %q: %w", m.config.Group, err)
	case failure.Partition < 0:
		return fmt.Errorf("cannot read topic %q: %w", failure.Topic, err)
	}
	return fmt.Errorf("cannot read %v: %w", topicPartition{failure.Topic, failure.Partition}, err)
}

func is[E error](err error) bool {
	_, found := errors.AsType[E](err)
	return found
}
