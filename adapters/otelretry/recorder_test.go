package otelretry_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/retrypipe/retrypipe/adapters/otelretry"
	"github.com/retrypipe/retrypipe/stage"
)

// recorder is an Observer named "step" on the SDK's in-memory readers.
type recorder struct {
	*otelretry.Observer
	reader *sdkmetric.ManualReader
	spans  *tracetest.SpanRecorder
	tracer trace.Tracer
}

func newRecorder(t testing.TB, c otelretry.Config) *recorder {
	p := &recorder{reader: sdkmetric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	c.Name = "step"
	c.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(p.reader))
	c.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(p.spans))
	p.tracer = c.TracerProvider.Tracer("test")
	var err error
	p.Observer, err = otelretry.New(c)
	require.NoError(t, err)
	return p
}

func (p *recorder) collect(t *testing.T) []metricdata.Metrics {
	var all metricdata.ResourceMetrics
	require.NoError(t, p.reader.Collect(t.Context(), &all))
	return all.ScopeMetrics[0].Metrics
}

// series returns each value that is not zero, under its short name and the values
// of its attributes. A histogram gives a count and a sum.
func (p *recorder) series(t *testing.T) map[string]float64 {
	all := map[string]float64{}
	for _, m := range p.collect(t) {
		add := func(attrs attribute.Set, part string, value float64) {
			label := strings.TrimPrefix(m.Name, "retrypipe.")
			name, _ := attrs.Value("retrypipe.stage.name")
			require.Equal(t, "step", name.AsString())
			for _, kv := range attrs.ToSlice() {
				if kv.Key != "retrypipe.stage.name" {
					label += " " + kv.Value.AsString()
				}
			}
			if value != 0 {
				all[label+part] = value
			}
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			addPoints(add, data.DataPoints)
		case metricdata.Gauge[float64]:
			addPoints(add, data.DataPoints)
		case metricdata.Histogram[int64]:
			addHistogram(add, data)
		case metricdata.Histogram[float64]:
			addHistogram(add, data)
		}
	}
	return all
}

func addPoints[N int64 | float64](add func(attribute.Set, string, float64), points []metricdata.DataPoint[N]) {
	for _, point := range points {
		add(point.Attributes, "", float64(point.Value))
	}
}

func addHistogram[N int64 | float64](add func(attribute.Set, string, float64), h metricdata.Histogram[N]) {
	for _, point := range h.DataPoints {
		add(point.Attributes, " count", float64(point.Count))
		add(point.Attributes, " sum", float64(point.Sum))
	}
}

// dump returns all that was reported, as text.
func (p *recorder) dump(t *testing.T) string {
	text := fmt.Sprint(p.series(t))
	for _, span := range p.spans.Ended() {
		text += fmt.Sprint(span.Name(), span.Attributes(), span.Events(), span.Status())
	}
	return text
}

// start runs s on items, which are all its input.
func start[In, Out any](t testing.TB, s *stage.Stage[In, Out], items ...In) <-chan stage.Result[In, Out] {
	results, err := s.Start(t.Context(), closedChan(items))
	require.NoError(t, err)
	return results
}

func closedChan[T any](items []T) <-chan T {
	c := make(chan T, len(items))
	for _, item := range items {
		c <- item
	}
	close(c)
	return c
}

func count[T any](c <-chan T) (n int) {
	for range c {
		n++
	}
	return n
}
