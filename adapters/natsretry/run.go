package natsretry

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/stage"
)

// Run calls fn for the consumer's messages until ctx ends. It then hands back what
// it holds, and returns nil once running calls have ended. What fn returns settles
// a message, so fn should not acknowledge it.
//
// It returns an error only for a cause that waiting cannot mend; docs/jetstream.md lists them.
func Run(ctx context.Context, js jetstream.JetStream, fn func(context.Context, jetstream.Msg) error, c Config) error {
	return NewRunner(js, fn, c).Run(ctx)
}

// Runner is [Run] with a view of its stage, for otelretry's Watch and for a status
// page. Its methods are safe for concurrent use, at any time. They see the messages
// that this process holds, not those on the server.
type Runner struct {
	js     jetstream.JetStream
	fn     func(context.Context, jetstream.Msg) error
	config Config

	running atomic.Bool

	mu      sync.Mutex
	stage   *messageStage // of the session, or a zero one, which shows nothing
	earlier stage.Stats   // has the totals of the sessions before it
}

type messageStage = stage.Stage[jetstream.Msg, struct{}]

// NewRunner returns a runner that has not started. [Runner.Run] refuses bad settings.
func NewRunner(js jetstream.JetStream, fn func(context.Context, jetstream.Msg) error, c Config) *Runner {
	return &Runner{js: js, fn: fn, config: c, stage: new(messageStage)}
}

// Run is the function [Run]. It may be called again once it has returned.
func (r *Runner) Run(ctx context.Context) error {
	c := &r.config
	from := &source{
		SourceConfig: SourceConfig{
			Stream: c.Stream, Consumer: c.Consumer, Filter: c.Filter, AckWait: c.AckWait, MaxDeliveries: c.MaxDeliveries,
			Exclusive: c.Stage.Key != nil, MaxPending: c.Stage.MaxPending, MaxBytes: c.MaxBytes,
		},
		js:          r.js,
		names:       settingNames{config: "Config", exclusive: "Stage.Key", maxPending: "Stage.MaxPending"},
		deadLetters: &letterWriter{js: r.js, subject: c.DeadSubject, setting: "DeadSubject"},
	}
	if r.fn == nil {
		return from.named(errors.New("fn is nil"))
	}
	if err := c.validate(); err != nil {
		return from.named(err)
	}
	if !r.running.CompareAndSwap(false, true) {
		return from.named(errors.New("this Runner is running already"))
	}
	defer r.running.Store(false)
	return from.serve(ctx, r.work)
}

// Name returns the stage's name, or else the consumer's.
func (r *Runner) Name() string { return cmp.Or(r.config.Stage.Name, r.config.Consumer) }

// Stats is [stage.Stage.Stats]. Its totals cover the runner's whole life, and its
// Workers is 0 while it is not running.
func (r *Runner) Stats() stage.Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.statsLocked()
}

// Scan is [stage.Stage.Scan]. Each Input is a [jetstream.Msg].
func (r *Runner) Scan() iter.Seq[stage.Status[any]] { return r.currentStage().Scan() }

// RetryWhere is [stage.Stage.RetryWhere].
func (r *Runner) RetryWhere(match func(stage.Status[any]) bool) int {
	return r.currentStage().RetryWhere(match)
}

// CancelWhere is [stage.Stage.CancelWhere]. A message that it ends is acknowledged,
// with no dead letter.
func (r *Runner) CancelWhere(match func(stage.Status[any]) bool) int {
	return r.currentStage().CancelWhere(match)
}

func (r *Runner) statsLocked() stage.Stats {
	stats := r.stage.Stats()
	stats.AddTotals(r.earlier)
	return stats
}

func (r *Runner) currentStage() *messageStage {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stage
}

// replaceStage keeps the totals of the current stage, which must not be running.
func (r *Runner) replaceStage(next *messageStage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.earlier, r.stage = r.statsLocked(), next
}
