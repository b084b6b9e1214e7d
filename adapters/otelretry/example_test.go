package otelretry_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"slices"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/adapters/otelretry"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

func fetchPage(ctx context.Context, url string) (string, error) {
	if url == "/b" && stage.AttemptNumber(ctx) == 1 {
		return "", errors.New("busy")
	}
	return "page " + url, nil
}

func Example() {
	ctx, reader := context.Background(), sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))

	observer, err := otelretry.New(otelretry.Config{Name: "fetch", MeterProvider: provider})
	if err != nil {
		log.Fatal(err)
	}
	fetch := stage.Retry(otelretry.Time(observer, fetchPage), stage.Config[string]{
		Name:   "fetch",
		Policy: stage.Policy{Hooks: observer.Hooks()},
	})
	stop := observer.Watch(fetch)
	defer stop()

	pages, err := pipeline.Then(pipeline.From(slices.Values([]string{"/a", "/b"})), fetch).Collect(ctx)
	fmt.Println(pages, err)

	var collected metricdata.ResourceMetrics
	_ = reader.Collect(ctx, &collected)
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if sum, ok := m.Data.(metricdata.Sum[int64]); ok && sum.IsMonotonic && len(sum.DataPoints) == 1 {
			fmt.Println(m.Name, sum.DataPoints[0].Value)
		}
	}
	// Output:
	// [page /a page /b] <nil>
	// retrypipe.attempts 3
	// retrypipe.retries 1
}

func ExampleDo() {
	spans := tracetest.NewSpanRecorder()
	tracer := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("shop")
	observer, err := otelretry.New(otelretry.Config{Name: "charge"})
	if err != nil {
		log.Fatal(err)
	}
	charge := func(_ context.Context, attempt int) (string, error) {
		if attempt == 1 {
			return "", context.DeadlineExceeded
		}
		return "paid", nil
	}

	ctx, span := tracer.Start(context.Background(), "checkout")
	receipt, err := otelretry.Do(ctx, observer, stage.Policy{MaxAttempts: 3}, charge)
	span.End()

	fmt.Println(receipt, err, spans.Ended()[0].Events()[0].Name)
	// Output: paid <nil> retrypipe.retry
}

func ExampleConfig_spanOf() {
	type order struct {
		ID   string
		Span trace.Span // trace.SpanFromContext of the request that placed it
	}
	observer, err := otelretry.New(otelretry.Config{
		Name:   "ship",
		SpanOf: func(item any) trace.Span { return item.(order).Span },
	})
	if err != nil {
		log.Fatal(err)
	}
	_ = stage.Config[order]{Name: "ship", Policy: stage.Policy{Hooks: observer.Hooks()}}
}

func ExampleObserver_Hooks() {
	observer, err := otelretry.New(otelretry.Config{Name: "api"})
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: &httpretry.Transport{Policy: stage.Policy{Hooks: observer.Hooks()}}}
	defer client.CloseIdleConnections()
}
