package natsretry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/strategy"
)

var errNotStored = errors.New("no stream stores it")

const (
	minMaxAge     = time.Minute // the least time for which a stream must keep a dead letter
	minMaxMsgSize = 1 << 10     // has room for a letter's own headers, and a part of its body
)

// openDeadStream returns the settings of the stream that stores subject. The error
// is permanent if there is none, or if it would not keep every dead letter.
func openDeadStream(ctx context.Context, js jetstream.JetStream, subject string) (*jetstream.StreamConfig, error) {
	name, err := js.StreamNameBySubject(ctx, subject)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, strategy.Permanent(errNotStored)
	} else if err != nil {
		return nil, err
	}
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return nil, err
	}
	dead := &stream.CachedInfo().Config
	fault := lossySetting(dead)
	if fault == "" && dead.Retention == jetstream.InterestPolicy {
		wanted, err := hasConsumerFor(ctx, stream, storedAs(subject, dead))
		if err != nil {
			return nil, err
		}
		if !wanted {
			fault = "the Retention InterestPolicy and no consumer for it, and would drop it"
		}
	}
	if fault != "" {
		return nil, strategy.Permanent(fmt.Errorf("its stream %q has %s", name, fault))
	}
	return dead, nil
}

// lossySetting describes the setting by which a stream would lose dead letters, if it has one.
func lossySetting(dead *jetstream.StreamConfig) string {
	const dropsOld = "%s %d, and would drop old letters for new ones; unset it, or set %s"
	switch {
	case dead.NoAck:
		return "NoAck set, and would confirm nothing"
	case dead.Sealed:
		return "Sealed set, and stores nothing more"
	case dead.AllowMsgCounter:
		return "AllowMsgCounter set, and stores only counters"
	case dead.MaxMsgsPerSubject > 0 && !dead.DiscardNewPerSubject:
		return fmt.Sprintf(dropsOld, "MaxMsgsPerSubject", dead.MaxMsgsPerSubject, "DiscardNewPerSubject")
	case dead.MaxMsgs > 0 && dead.Discard == jetstream.DiscardOld:
		return fmt.Sprintf(dropsOld, "MaxMsgs", dead.MaxMsgs, "Discard to DiscardNew")
	case dead.MaxBytes > 0 && dead.Discard == jetstream.DiscardOld:
		return fmt.Sprintf(dropsOld, "MaxBytes", dead.MaxBytes, "Discard to DiscardNew")
	case dead.MaxMsgSize > 0 && dead.MaxMsgSize < minMaxMsgSize:
		return fmt.Sprintf("MaxMsgSize %d, which is too small for a letter; it must be %d or more", dead.MaxMsgSize, minMaxMsgSize)
	case dead.MaxAge > 0 && dead.MaxAge < minMaxAge:
		return fmt.Sprintf("MaxAge %v, and would drop a letter before anyone saw it; it must be 0, or %v or more", dead.MaxAge, minMaxAge)
	}
	return ""
}

func hasConsumerFor(ctx context.Context, stream jetstream.Stream, subject string) (found bool, err error) {
	consumers := stream.ListConsumers(ctx)
	for info := range consumers.Info() {
		found = found || overlaps(subject, filterOf(&info.Config)...)
	}
	return found, consumers.Err()
}

// storedAs returns what a stream makes of a subject on the way in.
func storedAs(subject string, stream *jetstream.StreamConfig) string {
	if t := stream.SubjectTransform; t != nil {
		subject, _ = mapped(subject, t.Source, t.Destination)
	}
	return subject
}

// feeds reports whether a message published to subject, which dead stores, would
// come back through filter on own: directly, republished, or from a source or mirror.
func feeds(subject string, dead, own *jetstream.StreamConfig, filter []string) bool {
	subject = storedAs(subject, dead)
	if dead.Name == own.Name && overlaps(subject, filter...) {
		return true
	}

	var arrivals []string
	if r := dead.RePublish; r != nil {
		if again, applies := mapped(subject, r.Source, r.Destination); applies && overlaps(again, own.Subjects...) {
			arrivals = append(arrivals, again)
		}
	}
	for _, source := range append(slices.Clone(own.Sources), own.Mirror) {
		if source == nil || source.Name != dead.Name || source.External != nil {
			continue
		}
		transforms := source.SubjectTransforms
		if len(transforms) == 0 {
			transforms = []jetstream.SubjectTransformConfig{{Source: source.FilterSubject}}
		}
		for _, t := range transforms {
			if copied, applies := mapped(subject, t.Source, t.Destination); applies {
				arrivals = append(arrivals, copied)
			}
		}
	}
	return slices.ContainsFunc(arrivals, func(arrival string) bool { return overlaps(storedAs(arrival, own), filter...) })
}
