package natsretry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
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

	deadLetters  *letterWriter // only Run sets it
	poisonCaught atomic.Bool   // see checkPoison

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
	s.conn = s.js.Conn()

	policy := untilAnswered
	policy.AttemptTimeout = setUpTimeout
	policy.Hooks.ShouldRetry = func(ctx context.Context, e hooks.Event) (bool, error) {
		silent := errors.Is(e.Err, context.DeadlineExceeded) || hasCode(e.Err, temporaryCodes...)
		again := silent && (s.conn.IsReconnecting() || e.Elapsed < maxSetUpSilence)
		if again && e.Number == 1 {
			s.log().WarnContext(ctx, "natsretry: the server does not answer; trying again", "error", e.Err)
		}
		return again, nil
	}
	_, err := stage.Do(hiddenDeadline{ctx}, policy, func(ctx context.Context, _ int) (struct{}, error) { return struct{}{}, s.setUp(ctx) })
	return err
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
