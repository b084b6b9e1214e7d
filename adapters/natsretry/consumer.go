package natsretry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/stage"
)

const (
	// processesPerConsumer is how many full processes a new consumer has room for.
	processesPerConsumer = 10

	priorityGroup = "retrypipe"

	codeMaxAckPendingOverLimit jetstream.ErrorCode = 10121
)

// openConsumer finds or creates the consumer, and checks its settings. It leaves
// none behind that it has created and cannot use.
func (s *source) openConsumer(ctx context.Context) (err error) {
	created := false
	s.consumer, err = s.stream.Consumer(ctx, s.Consumer)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		s.consumer, err = s.createConsumer(ctx)
		created = err == nil
	}
	if errors.Is(err, jetstream.ErrConsumerExists) { // Another process was first.
		s.consumer, err = s.stream.Consumer(ctx, s.Consumer)
	}
	if err != nil {
		return err
	}

	has := s.settings()
	s.MaxPending = cmp.Or(s.MaxPending, s.defaultMaxPending(has))
	if len(has.PriorityGroups) > 0 {
		s.group = has.PriorityGroups[0]
	}
	err = s.check(has)
	if err != nil && created {
		_ = s.stream.DeleteConsumer(ctx, s.Consumer) // The refusal is the error to report.
	}
	return err
}

func (s *source) createConsumer(ctx context.Context) (jetstream.Consumer, error) {
	maxPending := cmp.Or(s.MaxPending, stage.DefaultMaxPending)
	wanted := jetstream.ConsumerConfig{
		Durable:       s.Consumer,
		AckPolicy:     jetstream.AckExplicitPolicy,
		AckWait:       cmp.Or(s.AckWait, defaultAckWait),
		MaxAckPending: processesPerConsumer * maxPending,
	}
	if len(s.Filter) == 1 {
		wanted.FilterSubject = s.Filter[0] // A server before 2.10 knows only this field.
	} else {
		wanted.FilterSubjects = s.Filter
	}
	if s.Exclusive {
		wanted.MaxAckPending = maxPending
		wanted.PriorityPolicy, wanted.PriorityGroups = jetstream.PriorityPolicyPinned, []string{priorityGroup}
		wanted.PinnedTTL = max(wanted.AckWait, minPinnedTTL)
	}
	if err := s.checkLetters(s.deadLetters, &wanted); err != nil {
		return nil, err
	}
	consumer, err := s.stream.CreateConsumer(ctx, wanted)
	if hasCode(err, codeMaxAckPendingOverLimit) {
		wanted.MaxAckPending = 0 // The server picks one within its limits.
		return s.stream.CreateConsumer(ctx, wanted)
	}
	return consumer, err
}

// defaultMaxPending returns the MaxPending that suits a consumer.
func (s *source) defaultMaxPending(has *jetstream.ConsumerConfig) int {
	switch {
	case has.MaxAckPending <= 0:
		return stage.DefaultMaxPending
	case s.Exclusive:
		return min(has.MaxAckPending, maxHeld)
	}
	return min(has.MaxAckPending, stage.DefaultMaxPending)
}

// check names the first of the consumer's settings that cannot work with ours.
func (s *source) check(has *jetstream.ConsumerConfig) error {
	pinned := has.PriorityPolicy == jetstream.PriorityPolicyPinned && len(has.PriorityGroups) > 0
	switch {
	case has.AckPolicy != jetstream.AckExplicitPolicy:
		return fmt.Errorf("its AckPolicy is %v; it must be AckExplicit, or a message that waits would count as done", has.AckPolicy)
	case len(has.BackOff) > 0:
		return fmt.Errorf("its BackOff is %v; it must be unset, since it overrides AckWait; use the stage's Policy.Backoff", has.BackOff)
	case has.MaxDeliver > 0:
		return fmt.Errorf("its MaxDeliver is %d; it must be unset, since the server then drops a message with no dead letter",
			has.MaxDeliver)
	case has.HeadersOnly:
		return errors.New("its HeadersOnly is set; a dead letter would lose its body")
	case has.AckWait < minAckWait:
		return fmt.Errorf("its AckWait is %v; it must be %v or more", has.AckWait, minAckWait)
	case s.AckWait != 0 && s.AckWait != has.AckWait:
		return fmt.Errorf("its AckWait is %v, and %s.AckWait is %v; change one", has.AckWait, s.names.config, s.AckWait)
	case len(s.Filter) > 0 && !slices.Equal(sorted(s.Filter), sorted(filterOf(has))):
		return fmt.Errorf("its FilterSubjects are %q, and %s.Filter is %q; change one", filterOf(has), s.names.config, s.Filter)
	case s.Exclusive && !pinned:
		return fmt.Errorf("%s is set, but its PriorityPolicy is not pinned_client, so a second process would break "+
			"the order; let natsretry create a consumer for each partition", s.names.exclusive)
	case s.Exclusive && has.PinnedTTL < minPinnedTTL:
		return fmt.Errorf("its PinnedTTL is %v; it must be %v or more", has.PinnedTTL, minPinnedTTL)
	case !s.Exclusive && len(has.PriorityGroups) > 0:
		return fmt.Errorf("it has a PriorityPolicy, which is for processes that keep order, and %s is not set", s.names.exclusive)
	case s.Exclusive && has.MaxAckPending != s.MaxPending:
		return fmt.Errorf("its MaxAckPending is %d, and %s is %d; with %s they must be equal",
			has.MaxAckPending, s.names.maxPending, s.MaxPending, s.names.exclusive)
	case has.MaxAckPending > 0 && has.MaxAckPending < s.MaxPending:
		return fmt.Errorf("its MaxAckPending is %d; it must be at least %s, which is %d",
			has.MaxAckPending, s.names.maxPending, s.MaxPending)
	}
	return s.checkLetters(s.deadLetters, has)
}

// checkLetters refuses dead letters that would come back to a consumer, or that a
// restart of the server would lose though it kept their originals. w may be nil.
func (s *source) checkLetters(w *letterWriter, has *jetstream.ConsumerConfig) error {
	if w == nil {
		return nil
	}
	var fault string
	switch own, dead := &s.stream.CachedInfo().Config, w.stream.Load().config; {
	case feeds(w.subject, dead, own, filterOf(has)):
		fault = "feeds this same consumer; use another stream, or a Filter"
	case own.Storage == jetstream.MemoryStorage:
		return nil
	case dead.Storage == jetstream.MemoryStorage:
		fault = fmt.Sprintf("stream %q keeps in MemoryStorage, though the messages are on disk; use FileStorage", dead.Name)
	case dead.PersistMode == jetstream.AsyncPersistMode && own.PersistMode != jetstream.AsyncPersistMode:
		fault = fmt.Sprintf("stream %q confirms before it writes; unset its PersistMode", dead.Name)
	default:
		return nil
	}
	return fmt.Errorf("%s is %q, which %s", w.setting, w.subject, fault)
}

// filterOf returns the subjects that a consumer takes.
func filterOf(has *jetstream.ConsumerConfig) []string {
	if len(has.FilterSubjects) > 0 {
		return has.FilterSubjects
	}
	return []string{cmp.Or(has.FilterSubject, everything)}
}

func sorted(subjects []string) []string { return slices.Sorted(slices.Values(subjects)) }
