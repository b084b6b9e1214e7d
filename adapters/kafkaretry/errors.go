package kafkaretry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/retrypipe/retrypipe/internal/wakeup"
)

const (
	// startTimeout is how long a member waits at its start for the brokers, and
	// for a topic that was only just created.
	startTimeout = 3 * time.Second
	// lastingAfter is how long a temporary error goes on before it is reported.
	lastingAfter = time.Minute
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
	if !option[bool](m.options, kgo.ConsumeRegex) {
		for _, topic := range m.config.Topics {
			request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
		}
	}
	deadline := time.Now().Add(startTimeout)
	err := m.requestTopics(ctx, request)
	for err != nil && !isPermanent(err) && time.Now().Before(deadline) && wakeup.Sleep(ctx, startTimeout/10) {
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

// errorLog keeps temporary errors from being silent for ever. It is also a client hook.
type errorLog struct {
	group   string
	mu      sync.Mutex
	logger  kgo.Logger        // of kgo.WithLogger; may be nil
	streaks map[string]streak // by message
}

// A streak is errors of one kind with short gaps between.
type streak struct{ first, last time.Time }

// noteError gives err to the client's logger. It also goes to slog each time that its
// message has kept coming for lastingAfter, which the result reports.
func (l *errorLog) noteError(message string, err error) (isLasting bool) {
	if err == nil || errors.Is(err, context.Canceled) {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.logger != nil && l.logger.Level() >= kgo.LogLevelWarn {
		l.logger.Log(kgo.LogLevelWarn, "kafkaretry: "+message, "group", l.group, "err", err)
	}
	s, now := l.streaks[message], time.Now()
	if now.Sub(s.last) > lastingAfter/2 {
		s.first = now
	}
	if isLasting = now.Sub(s.first) >= lastingAfter; isLasting {
		slog.Warn("kafkaretry: "+message, "group", l.group, "err", err)
		s.first = now
	}
	l.streaks[message] = streak{s.first, now}
	return isLasting
}

// OnBrokerConnect implements kgo.HookBrokerConnect. No poll reports a leader that cannot be reached.
func (l *errorLog) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	l.noteError("cannot connect to "+broker.Host, err)
}

// checkFetchError returns nil for an error of a poll that the client recovers from.
func (m *member) checkFetchError(failure kgo.FetchError) error {
	err := failure.Err
	var passes bool
	switch {
	case errors.Is(err, errPollFull):
		return nil
	case isUnknownTopic(err) && failure.Topic != "": // A broker that has just restarted may not know it yet.
		passes = !m.noteError("the brokers do not know the topic "+failure.Topic, err)
	case errors.Is(err, kerr.UnreleasedInstanceID): // After a crash, the old session has yet to end.
		passes = !m.noteError("another member has this InstanceID", err)
	case is[*kerr.Error](err), is[*kgo.ErrGroupSession](err):
		passes = !isPermanent(err)
	default:
		passes = errors.Is(err, context.Canceled) || is[*kgo.ErrDataLoss](err) ||
			kgo.IsRetryableBrokerErr(err) || is[net.Error](err) || errors.Is(err, io.EOF)
	}
	switch {
	case passes:
		m.noteError("polls keep failing, and the client goes on", err)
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
