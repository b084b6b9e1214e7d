package natsretry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	setUpTimeout = 5 * time.Second
	// maxSetUpSilence outlasts an election. A server that is silent for longer,
	// though it is connected, may never answer, as when a permission is missing.
	maxSetUpSilence = time.Minute
)

// source is a consumer that this process reads, for Run or for Consume.
type source struct {
	SourceConfig
	js    jetstream.JetStream
	names settingNames

	deadLetters *letterWriter // only Run sets it

	// open sets these.
	conn     *nats.Conn
	stream   jetstream.Stream
	consumer jetstream.Consumer
	group    string // the consumer's priority group, if it has one

	// pin is what the server knows this process by while it gets all deliveries.
	// Only the goroutine that fetches uses it.
	pin string
}

// serve opens the source, and calls work with one session after another for as long
// as each ends by losing its lease. It returns nil when ctx ends.
func (s *source) serve(ctx context.Context, work func(*session) error) error {
	err := s.open(ctx)
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return nil
	}
	for err == nil && ctx.Err() == nil {
		err = work(newSession(ctx, s))
		if errors.Is(err, errLeaseLost) {
			if ctx.Err() == nil {
				s.log().WarnContext(ctx, "natsretry: handed its messages back, to keep their order", "error", err)
			}
			err = nil
		}
	}
	return s.named(err)
}

// open sets up the source, and waits for a server that is away.
func (s *source) open(ctx context.Context) error {
	if err := s.validate(); err != nil {
		return err
	}
	s.conn, s.MaxBytes, s.MaxDeliveries = s.js.Conn(), cmp.Or(s.MaxBytes, defaultMaxBytes), cmp.Or(s.MaxDeliveries, defaultMaxDeliveries)
	began := time.Now()
	return s.retry(ctx, "the server does not answer; trying again", func() (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
		defer cancel()
		err := s.setUp(ctx)
		silent := errors.Is(err, context.DeadlineExceeded) || hasCode(err, temporaryCodes...)
		return silent && (s.conn.IsReconnecting() || time.Since(began) < maxSetUpSilence), err
	})
}

func (s *source) setUp(ctx context.Context) (err error) {
	s.stream, err = s.js.Stream(ctx, s.Stream)
	if err != nil {
		return err
	}
	if err := s.checkVersion(); err != nil {
		return err
	}
	if w := s.deadLetters; w != nil {
		if err := w.checkStream(ctx); err != nil {
			return fmt.Errorf("%s is %q: %w", w.setting, w.subject, err)
		}
	}
	return s.openConsumer(ctx)
}

// versionKey is in the metadata of every stream that a server of 2.11 or later holds.
const versionKey = "_nats.ver"

// checkVersion refuses a server that would ignore a setting which the consumer needs.
func (s *source) checkVersion() error {
	const refusal = "%s needs NATS server %s or later, and the server %s"
	connected := s.conn.ConnectedServerVersion()
	switch {
	case s.Exclusive && olderThan(connected, 2, 11):
		return fmt.Errorf(refusal, s.names.exclusive, "2.11", "is "+connected)
	case s.Exclusive && s.stream.CachedInfo().Config.Metadata[versionKey] == "": // As behind a newer leaf node.
		return fmt.Errorf(refusal, s.names.exclusive, "2.11", "that holds the stream is older")
	case len(s.Filter) > 1 && olderThan(connected, 2, 10):
		return fmt.Errorf(refusal, "a Filter of several subjects", "2.10", "is "+connected)
	}
	return nil
}

// olderThan reports false for a version that it cannot read.
func olderThan(version string, major, minor int) bool {
	var hasMajor, hasMinor int
	_, err := fmt.Sscanf(version, "%d.%d", &hasMajor, &hasMinor)
	return err == nil && (hasMajor < major || hasMajor == major && hasMinor < minor)
}

// settings returns the consumer's, as of the last look.
func (s *source) settings() *jetstream.ConsumerConfig { return &s.consumer.CachedInfo().Config }

func (s *source) log() *slog.Logger { return slog.With("stream", s.Stream, "consumer", s.Consumer) }

// named puts the consumer's name before err, if there is one.
func (s *source) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("natsretry: consumer %q of stream %q: %w", s.Consumer, s.Stream, err)
}
