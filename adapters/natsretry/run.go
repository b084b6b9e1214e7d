package natsretry

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"
)

// Run calls fn for the consumer's messages until ctx ends. It then hands back what
// it holds, and returns nil once running calls have ended. What fn returns settles
// a message, so fn should not acknowledge it.
//
// A lost connection or a server restart is ridden out, for as long as the
// connection keeps trying: see [github.com/nats-io/nats.go.MaxReconnects]. Run returns
// an error if the connection is closed, the stream or the consumer is gone, or the
// server refuses a dead letter. No message is lost by that.
func Run(ctx context.Context, js jetstream.JetStream, fn func(context.Context, jetstream.Msg) error, c Config) error {
	r := &runner{js: js, fn: fn, config: c}
	return r.Run(ctx)
}

type runner struct {
	js           jetstream.JetStream
	fn           func(context.Context, jetstream.Msg) error
	config       Config
	poisonCaught atomic.Bool // see Config.MaxDeliveries
}

func (r *runner) Run(ctx context.Context) error {
	c := &r.config
	from := &source{
		SourceConfig: SourceConfig{
			Stream: c.Stream, Consumer: c.Consumer, Filter: c.Filter, AckWait: c.AckWait,
			Exclusive: c.Stage.Key != nil, MaxPending: c.Stage.MaxPending, MaxBytes: math.MaxInt,
		},
		js:            r.js,
		names:         settingNames{config: "Config", exclusive: "Stage.Key", maxPending: "Stage.MaxPending"},
		deadLetters:   &letterWriter{js: r.js, subject: c.DeadSubject, setting: "DeadSubject"},
		maxDeliveries: uint64(cmp.Or(c.MaxDeliveries, defaultMaxDeliveries)),
	}
	if r.fn == nil {
		return from.named(errors.New("fn is nil"))
	}
	if err := c.validate(); err != nil {
		return from.named(err)
	}
	return from.serve(ctx, r.work)
}
