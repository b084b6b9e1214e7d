package natsretry

import (
	"cmp"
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
	requestTimeout = 2 * time.Second
	setUpTimeout   = 5 * time.Second
	// setUpPatience outlasts an election. A server that is silent for longer,
	// though it is connected, may never answer, as when a permission is missing.
	setUpPatience = time.Minute
)

// Run calls fn for the consumer's messages until ctx ends. It then hands back what
// it holds, and returns nil once running calls have ended. What fn returns settles
// a message, so fn should not acknowledge it.
//
// A lost connection or a server restart is ridden out, for as long as the
// connection keeps trying: see [nats.MaxReconnects]. Run returns an error if the
// connection is closed, the stream or the consumer is gone, or the server refuses a
// dead letter. No message is lost by that.
func Run(ctx context.Context, js jetstream.JetStream, fn func(context.Context, jetstream.Msg) error, c Config) error {
	r := &run{js: js, fn: fn, config: c}
	if err := r.open(ctx); err != nil {
		if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			return nil
		}
		return c.named(err)
	}
	for {
		err := newShift(ctx, r).work()
		if !errors.Is(err, errRelieved) {
			return c.named(err)
		}
		r.warn(ctx, "handed its messages back, to keep their order", err)
	}
}

// run is what lasts for a whole Run.
type run struct {
	js        jetstream.JetStream
	conn      *nats.Conn
	fn        func(context.Context, jetstream.Msg) error
	config    Config
	stream    jetstream.Stream
	consumer  jetstream.Consumer
	group     string // the consumer's priority group, if it has one
	dead      *jetstream.StreamConfig
	convicted atomic.Bool // see Config.MaxDeliveries
}

func (r *run) open(ctx context.Context) error {
	c := &r.config
	switch {
	case r.js == nil:
		return errors.New("js is nil")
	case r.fn == nil:
		return errors.New("fn is nil")
	}
	if err := c.validate(); err != nil {
		return err
	}
	r.conn, c.MaxDeliveries = r.js.Conn(), cmp.Or(c.MaxDeliveries, defaultMaxDeliveries)

	policy := untilAnswered
	policy.AttemptTimeout = setUpTimeout
	policy.Hooks.ShouldRetry = func(ctx context.Context, e hooks.Event) (bool, error) {
		silent := errors.Is(e.Err, context.DeadlineExceeded) || hasCode(e.Err, passing...)
		again := silent && (r.conn.IsReconnecting() || e.Elapsed < setUpPatience)
		if again && e.Number == 1 {
			r.warn(ctx, "the server does not answer; trying again", e.Err)
		}
		return again, nil
	}
	_, err := stage.Do(ctx, policy, func(ctx context.Context, _ int) (struct{}, error) { return struct{}{}, r.setUp(ctx) })
	return err
}

func (r *run) setUp(ctx context.Context) (err error) {
	c := &r.config
	if r.stream, err = r.js.Stream(ctx, c.Stream); err != nil {
		return err
	}
	if r.dead, err = openDeadStream(ctx, r.js, c.DeadSubject); err != nil {
		return fmt.Errorf("DeadSubject is %q: %w", c.DeadSubject, err)
	}
	if r.consumer, err = r.openConsumer(ctx); err != nil {
		return err
	}
	has := r.settings()
	if c.adopt(has); len(has.PriorityGroups) > 0 {
		r.group = has.PriorityGroups[0]
	}
	return r.check(has)
}

// settings returns the consumer's, as of the last look.
func (r *run) settings() *jetstream.ConsumerConfig { return &r.consumer.CachedInfo().Config }

func (r *run) warn(ctx context.Context, what string, err error) {
	slog.WarnContext(ctx, "natsretry: "+what, "stream", r.config.Stream, "consumer", r.config.Consumer, "error", err)
}

// request returns the context for one request, which the end of ctx does not cut short.
func request(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
}
