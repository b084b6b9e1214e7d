package otelretry

import (
	"context"

	"go.opentelemetry.io/otel/trace"

	"github.com/retrypipe/retrypipe/hooks"
)

func (o *Observer) traceRetry(ctx context.Context, e hooks.Event) {
	span := trace.SpanFromContext(ctx)
	if inStage := e.Item != nil || e.Stage != ""; inStage {
		// The span of a stage's context is no place for the event: it is exported
		// only when the stage ends, and keeps just the last 128 events by default.
		if ctx, span = o.inSpanOf(ctx, e.Item); span == nil || !span.IsRecording() {
			_, span = o.tracer.Start(ctx, "retry "+o.config.Name)
			defer span.End()
		}
	}
	if span.IsRecording() {
		span.AddEvent("retrypipe.retry", trace.WithAttributes(
			o.name, attemptKey.Int(e.Number), delayKey.Float64(e.Delay.Seconds()), errorTypeKey.String(errorType(e.Err)),
		))
	}
}

// inSpanOf returns the span of item, and ctx with that span; or nil, and ctx as it is.
func (o *Observer) inSpanOf(ctx context.Context, item any) (context.Context, trace.Span) {
	if o.config.SpanOf != nil {
		if span := o.config.SpanOf(item); span != nil && span.SpanContext().IsValid() {
			return trace.ContextWithSpan(ctx, span), span
		}
	}
	return ctx, nil
}
