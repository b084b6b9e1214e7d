package otelretry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/benbjohnson/clock"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

const scope = "github.com/retrypipe/retrypipe/adapters/otelretry"

// Config sets up an [Observer].
type Config struct {
	// Name is the retrypipe.stage.name of all that is reported. It is required.
	Name string
	// MeterProvider gets the metrics. Nil means the global one.
	MeterProvider metric.MeterProvider
	// TracerProvider gets the spans. Nil means the global one.
	TracerProvider trace.TracerProvider
	// SpanOf returns the span that a stage's item belongs to, such as that of the
	// request which brought it, or nil. The span may have ended, or be remote.
	// Nil means that no item has one.
	SpanOf func(item any) trace.Span
	// Clock times calls. Nil means real time.
	Clock clock.Clock
}

// Observer reports on one step. It is safe for concurrent use. It lives as long
// as its meter provider, so make one for each name and keep it; any number of
// stages and calls of [Do] can share it.
type Observer struct {
	config Config
	tracer trace.Tracer
	name   attribute.KeyValue
	named  []metric.RecordOption // just name; built once, so that recording allocates nothing
	instruments

	// Counts are kept here and read on collection, which costs an item far less
	// than a synchronous instrument, and lets Stats add to the same series.
	attemptCount, watchedAttempts, retryCount atomic.Int64
	outcomeCounts                             [hooks.Superseded + 1]atomic.Int64

	mu      sync.Mutex
	watched map[*watch]struct{}
}

// New creates the instruments of an Observer.
func New(c Config) (*Observer, error) {
	if c.Name == "" {
		return nil, errors.New(`otelretry: Name is ""; it is required`)
	}
	if c.MeterProvider == nil {
		c.MeterProvider = otel.GetMeterProvider()
	}
	if c.TracerProvider == nil {
		c.TracerProvider = otel.GetTracerProvider()
	}
	c.Clock = cmp.Or(c.Clock, clock.New())

	o := &Observer{config: c, tracer: c.TracerProvider.Tracer(scope), name: nameKey.String(c.Name), watched: map[*watch]struct{}{}}
	o.named = []metric.RecordOption{o.with()}
	if err := o.create(c.MeterProvider.Meter(scope), o.collect); err != nil {
		return nil, fmt.Errorf("otelretry %q: %w", c.Name, err)
	}
	return o, nil
}

// Hooks returns the hooks for a policy. Put them last in a [hooks.Chain], so that
// a retry which another hook refuses is not counted.
//
// In stage.Do and httpretry.Transport, the event of a retry goes on the span of
// the caller's context. In a stage it goes on the item's span, if that is still
// recording; otherwise on a new span, whose parent is the item's span or else
// that of the stage's context.
func (o *Observer) Hooks() hooks.Hooks {
	return hooks.Hooks{OnRetry: o.retrying, OnSuccess: o.ended, OnGiveUp: o.ended}
}

func (o *Observer) retrying(ctx context.Context, e hooks.Event) error {
	o.attemptCount.Add(1)
	o.retryCount.Add(1)
	o.delay.Record(ctx, e.Delay.Seconds(), o.named...)
	o.traceRetry(ctx, e)
	return nil
}

func (o *Observer) ended(_ context.Context, e hooks.Event) {
	// An item can end with no new call: its Key panics, its group is full, or a breaker or its deadline ends its wait.
	withoutCall := errors.Is(e.Err, stage.ErrBreakerOpen) || errors.Is(e.Err, stage.ErrGroupFull) || errors.Is(e.Err, stage.ErrDeadline)
	if e.Number > 0 && !withoutCall {
		o.attemptCount.Add(1)
	}
	o.outcomeCounts[e.Outcome].Add(1)
}

func (o *Observer) collect(_ context.Context, to metric.Observer) error {
	o.collectStages(to) // first, since it adds to the outcomes
	// Hooks and Stats count the same attempts, but no hook is told of a poll, or of the probe of a held item.
	to.ObserveInt64(o.attempts, max(o.attemptCount.Load(), o.watchedAttempts.Load()), o.with())
	to.ObserveInt64(o.retries, o.retryCount.Load(), o.with())
	// Zeros are reported too, or a rate would miss the first failure of its kind.
	for outcome := hooks.Succeeded; int(outcome) < len(o.outcomeCounts); outcome++ {
		to.ObserveInt64(o.outcomes, o.outcomeCounts[outcome].Load(), o.with(outcomeKey.String(outcome.String())))
	}
	return nil
}

// with returns the attributes of a measurement: the name, and more.
func (o *Observer) with(more ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(append(more, o.name)...))
}
