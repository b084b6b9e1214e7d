package natsretry

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
)

var errNotStored = errors.New("no stream stores it")

// openDeadStream returns the settings of the stream that stores subject, unless
// that would not keep a dead letter.
func openDeadStream(ctx context.Context, js jetstream.JetStream, subject string) (*jetstream.StreamConfig, error) {
	name, err := js.StreamNameBySubject(ctx, subject)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, errNotStored
	} else if err != nil {
		return nil, err
	}
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return nil, err
	}
	dead := &stream.CachedInfo().Config
	if dead.NoAck {
		return nil, fmt.Errorf("its stream %q has NoAck set, and would confirm nothing", name)
	}
	if dead.Retention != jetstream.InterestPolicy {
		return dead, nil
	}
	consumers, wanted := stream.ListConsumers(ctx), false
	for info := range consumers.Info() {
		wanted = wanted || overlaps(storedAs(subject, dead), filterOf(&info.Config)...)
	}
	if err := consumers.Err(); err != nil || wanted {
		return dead, err
	}
	return nil, fmt.Errorf("its stream %q has the Retention InterestPolicy and no consumer for it, and would drop it", name)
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
