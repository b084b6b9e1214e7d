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
	// sharers is how many full processes a new consumer has room for.
	sharers = 10

	priorityGroup = "retrypipe"

	codeMaxAckPendingOverLimit jetstream.ErrorCode = 10121
)

// openConsumer returns the consumer, which it creates if it is missing.
func (r *run) openConsumer(ctx context.Context) (jetstream.Consumer, error) {
	c, stream := &r.config, r.stream
	consumer, err := stream.Consumer(ctx, c.Consumer)
	if !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return consumer, err
	}
	wanted := c.newConsumer()
	if err := r.checkLoop(&wanted); err != nil {
		return nil, err
	}
	consumer, err = stream.CreateConsumer(ctx, wanted)
	if hasCode(err, codeMaxAckPendingOverLimit) {
		wanted.MaxAckPending = 0 // The server picks one within its limits.
		consumer, err = stream.CreateConsumer(ctx, wanted)
	}
	if errors.Is(err, jetstream.ErrConsumerExists) { // Another process was first.
		consumer, err = stream.Consumer(ctx, c.Consumer)
	}
	return consumer, err
}

func (c *Config) newConsumer() jetstream.ConsumerConfig {
	maxPending := cmp.Or(c.Stage.MaxPending, stage.DefaultMaxPending)
	wanted := jetstream.ConsumerConfig{
		Durable:        c.Consumer,
		FilterSubjects: c.Filter,
		AckPolicy:      jetstream.AckExplicitPolicy,
		AckWait:        cmp.Or(c.AckWait, defaultAckWait),
		MaxAckPending:  sharers * maxPending,
	}
	if c.keyed() {
		wanted.MaxAckPending = maxPending
		wanted.PriorityPolicy, wanted.PriorityGroups = jetstream.PriorityPolicyPinned, []string{priorityGroup}
		wanted.PinnedTTL = max(wanted.AckWait, minPinnedTTL)
	}
	return wanted
}

// adopt fills in an unset MaxPending from the consumer's settings.
func (c *Config) adopt(has *jetstream.ConsumerConfig) {
	limit := stage.DefaultMaxPending
	if c.keyed() && has.MaxAckPending > 0 {
		limit = maxHeld
	}
	if has.MaxAckPending > 0 {
		limit = min(limit, has.MaxAckPending)
	}
	c.Stage.MaxPending = cmp.Or(c.Stage.MaxPending, limit)
}

// check names the first of the consumer's settings that cannot work with ours.
func (r *run) check(has *jetstream.ConsumerConfig) error {
	c := &r.config
	pinned := has.PriorityPolicy == jetstream.PriorityPolicyPinned && len(has.PriorityGroups) > 0
	switch {
	case has.AckPolicy != jetstream.AckExplicitPolicy:
		return fmt.Errorf("its AckPolicy is %v; it must be AckExplicit, or a message that waits would count as done", has.AckPolicy)
	case len(has.BackOff) > 0:
		return fmt.Errorf("its BackOff is %v; it must be unset, since it overrides AckWait; use Stage.Policy.Backoff", has.BackOff)
	case has.MaxDeliver > 0:
		return fmt.Errorf("its MaxDeliver is %d; it must be unset, since the server then drops a message with no dead letter; "+
			"use MaxDeliveries", has.MaxDeliver)
	case has.HeadersOnly:
		return errors.New("its HeadersOnly is set; a dead letter would lose its body")
	case has.AckWait < minAckWait:
		return fmt.Errorf("its AckWait is %v; it must be %v or more", has.AckWait, minAckWait)
	case c.AckWait != 0 && c.AckWait != has.AckWait:
		return fmt.Errorf("its AckWait is %v, and Config.AckWait is %v; change one", has.AckWait, c.AckWait)
	case len(c.Filter) > 0 && !slices.Equal(sorted(c.Filter), sorted(filterOf(has))):
		return fmt.Errorf("its FilterSubjects are %q, and Config.Filter is %q; change one", filterOf(has), c.Filter)
	case c.keyed() && !pinned:
		return errors.New("Stage.Key is set, but its PriorityPolicy is not pinned_client, so a second process would break " +
			"the order; let Run create a consumer for each partition")
	case c.keyed() && has.PinnedTTL < minPinnedTTL:
		return fmt.Errorf("its PinnedTTL is %v; it must be %v or more", has.PinnedTTL, minPinnedTTL)
	case !c.keyed() && len(has.PriorityGroups) > 0:
		return errors.New("it has a PriorityPolicy, which is for processes that keep order, and Stage.Key is not set")
	case c.keyed() && has.MaxAckPending != c.Stage.MaxPending:
		return fmt.Errorf("its MaxAckPending is %d, and Stage.MaxPending is %d; with Key they must be equal",
			has.MaxAckPending, c.Stage.MaxPending)
	case has.MaxAckPending > 0 && has.MaxAckPending < c.Stage.MaxPending:
		return fmt.Errorf("its MaxAckPending is %d; it must be at least Stage.MaxPending, which is %d",
			has.MaxAckPending, c.Stage.MaxPending)
	}
	return r.checkLoop(has)
}

func (r *run) checkLoop(has *jetstream.ConsumerConfig) error {
	if feeds(r.config.DeadSubject, r.dead, &r.stream.CachedInfo().Config, filterOf(has)) {
		return fmt.Errorf("DeadSubject is %q, which feeds this same consumer; use another stream, or a Filter", r.config.DeadSubject)
	}
	return nil
}

// filterOf returns the subjects that a consumer takes.
func filterOf(has *jetstream.ConsumerConfig) []string {
	if len(has.FilterSubjects) > 0 {
		return has.FilterSubjects
	}
	return []string{cmp.Or(has.FilterSubject, everything)}
}

func sorted(subjects []string) []string { return slices.Sorted(slices.Values(subjects)) }

// hasCode reports whether the server answered with one of codes.
func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, refusal.ErrorCode)
}
