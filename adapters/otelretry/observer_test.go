package otelretry_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/trace"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/adapters/otelretry"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

var errSecret = errors.New("secret text")

func failAlways[In any](context.Context, In) (int, error) { return 0, errSecret }

func (p *recorder) policy(attempts int, delay time.Duration) stage.Policy {
	return stage.Policy{MaxAttempts: attempts, Backoff: strategy.Fixed(delay), Hooks: p.Hooks()}
}

func TestANameIsRequired(t *testing.T) {
	_, err := otelretry.New(otelretry.Config{})
	require.ErrorContains(t, err, "Name")
}

func TestAStageIsCountedAndTimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newRecorder(t, otelretry.Config{})
		s := stage.Retry(otelretry.Time(p.Observer, func(ctx context.Context, item string) (int, error) {
			time.Sleep(time.Second)
			switch {
			case item == "secret, refused":
				return 0, strategy.Permanent(&httpretry.StatusError{Code: 400, Body: "secret"})
			case item == "secret, panics":
				panic("secret")
			case item == "secret, down" || stage.AttemptNumber(ctx) == 1:
				return 0, errSecret
			}
			return 1, nil
		}), stage.Config[string]{Policy: p.policy(3, 2*time.Second), Key: func(item string) string { return item }})
		stop := p.Watch(s)
		require.Equal(t, 4, count(start(t, s, "secret, flaky", "secret, down", "secret, refused", "secret, panics")))
		stop()

		require.Equal(t, map[string]float64{
			"attempts": 7, "retries": 3,
			"outcomes succeeded": 1, "outcomes exhausted": 1, "outcomes declined": 1, "outcomes panicked": 1,
			"retry.delay count": 3, "retry.delay sum": 6,
			"call.duration count": 1, "call.duration sum": 1,
			"call.duration 400 count": 1, "call.duration 400 sum": 1,
			"call.duration panic count": 1, "call.duration panic sum": 1,
			"call.duration *errors.errorString count": 4, "call.duration *errors.errorString sum": 4,
		}, p.series(t))
		require.EqualValues(t, 7, s.Stats().Attempts)
		require.NotContains(t, p.dump(t), "secret")
	})
}

func TestABatchIsTimedByCallAndCountedByItem(t *testing.T) {
	mock := clock.NewMock()
	p := newRecorder(t, otelretry.Config{Clock: mock})
	s := stage.RetryBatch(otelretry.TimeBatch(p.Observer, func(_ context.Context, items []int) ([]struct{}, error) {
		mock.Add(time.Second)
		if len(items) == 3 {
			return nil, &stage.BatchError{Errs: []error{nil, errSecret, nil}}
		}
		return nil, nil
	}), stage.Batching[int]{Size: 3, Linger: time.Hour}, stage.Config[int]{Policy: p.policy(2, 0)})
	defer p.Watch(s)()
	require.Equal(t, 3, count(start(t, s, 1, 2, 3)))

	require.Equal(t, map[string]float64{
		"attempts": 4, "retries": 1, "outcomes succeeded": 3, "retry.delay count": 1,
		"worker.limit": 1, "batch.size count": 2, "batch.size sum": 4,
		"call.duration count": 1, "call.duration sum": 1,
		"call.duration *stage.BatchError count": 1, "call.duration *stage.BatchError sum": 1,
	}, p.series(t))

	units := map[string]string{}
	for _, m := range p.collect(t) {
		units[m.Name] = m.Unit
		require.NotEmpty(t, m.Description)
	}
	require.Equal(t, map[string]string{
		"retrypipe.attempts": "{attempt}", "retrypipe.retries": "{retry}", "retrypipe.outcomes": "{item}",
		"retrypipe.item.count": "{item}", "retrypipe.stage.full": "{stage}", "retrypipe.batch.size": "{item}",
		"retrypipe.call.duration": "s", "retrypipe.retry.delay": "s",
		"retrypipe.worker.limit": "{call}", "retrypipe.breaker.open": "{breaker}",
		"retrypipe.held.count": "{item}", "retrypipe.held.age": "s",
	}, units)
}

func TestCurrentCountsShowWhatStagesHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newRecorder(t, otelretry.Config{})
		fn := func(ctx context.Context, item string) (int, error) {
			if item == "runs" {
				<-ctx.Done()
			}
			return 0, errSecret
		}
		for range 2 {
			s := stage.Retry(fn, stage.Config[string]{
				MaxPending: 5, Key: func(item string) string { return item }, Policy: stage.Policy{Backoff: strategy.Fixed(time.Hour)},
			})
			defer p.Watch(s)()
			defer s.Close()
			start(t, s, "waits", "runs", "ready", "ready too", "ready")
		}
		synctest.Wait()
		require.Equal(t, map[string]float64{
			"item.count waiting": 2, "item.count running": 2, "item.count ready": 4, "item.count other": 2, "stage.full": 2, "worker.limit": 2, "attempts": 4,
		}, p.series(t))
	})
}

func TestAnOutageShowsAsAnOpenBreakerAndEachCallIsCountedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newRecorder(t, otelretry.Config{})
		s := stage.Retry(failAlways[int], stage.Config[int]{
			Workers: 4, Policy: p.policy(2, time.Second), Breaker: stage.NewBreaker(stage.BreakerConfig{MaxHold: time.Hour}),
		})
		defer p.Watch(s)()
		results := start(t, s, make([]int, 20)...)
		time.Sleep(time.Minute)
		s.SetWorkers(7)
		require.Subset(t, p.series(t), map[string]float64{"breaker.open": 1, "worker.limit": 7})
		require.Equal(t, 20, count(results))
		require.Subset(t, p.series(t), map[string]float64{"outcomes expired": 20, "attempts": float64(s.Stats().Attempts)})
	})
}

func TestAgainIsNoFailureAndNoRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, calls := newRecorder(t, otelretry.Config{}), 0
		poll := func(context.Context, int) (int, error) {
			if calls++; calls%3 != 0 {
				return 0, fmt.Errorf("job 7: %w", strategy.Again(time.Minute))
			}
			return 1, nil
		}
		require.Equal(t, 1, count(start(t, stage.Retry(otelretry.Time(p.Observer, poll), stage.Config[int]{Policy: p.policy(2, 0)}), 1)))
		_, err := otelretry.Do(t.Context(), p.Observer, stage.Policy{}, poll)
		require.NoError(t, err)
		require.Equal(t, map[string]float64{"attempts": 2, "outcomes succeeded": 2, "call.duration count": 6}, p.series(t))
		require.Empty(t, p.spans.Ended())
	})
}

func TestAnItemThatExpiresWhileItWaitsAddsNoAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newRecorder(t, otelretry.Config{})
		var gate stage.Gate
		s := stage.Retry(failAlways[int], stage.Config[int]{
			Gate: &gate, Policy: p.policy(3, time.Second), Deadline: func(int) time.Time { return time.Now().Add(time.Minute) },
		})
		results := start(t, s, 1)
		synctest.Wait()
		gate.Pause()
		require.Equal(t, 1, count(results))
		require.Subset(t, p.series(t), map[string]float64{"attempts": 1, "outcomes expired": 1})
	})
}

func TestCanceledAndSupersededAreCountedOnceAndKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newRecorder(t, otelretry.Config{})
		for run := 1.0; run <= 2; run++ {
			var gate stage.Gate
			gate.Pause()
			s := stage.Retry(failAlways[int], stage.Config[int]{
				Gate: &gate, Dedupe: true, Key: func(int) string { return "same" }, Policy: p.policy(2, 0),
			})
			stop := p.Watch(s)
			start(t, s, 1, 2, 3)
			synctest.Wait()
			require.Equal(t, 2*run, p.series(t)["outcomes superseded"])
			s.Close()
			stop()
			stop()
			require.Equal(t, map[string]float64{"outcomes superseded": 2 * run, "outcomes canceled": run}, p.series(t))
		}
	})
}

func TestDoIsCountedAndItsEventsGoOnTheCallersSpan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newRecorder(t, otelretry.Config{})
		ctx, span := p.tracer.Start(t.Context(), "caller")
		policy := stage.Policy{MaxAttempts: 2, Backoff: strategy.Fixed(time.Minute)}
		_, err := otelretry.Do(ctx, p.Observer, policy, failAlways)
		require.Same(t, errSecret, err)
		span.End()

		require.Len(t, p.spans.Ended(), 1)
		events := p.spans.Ended()[0].Events()
		require.Len(t, events, 1)
		require.Equal(t, "retrypipe.retry", events[0].Name)
		require.ElementsMatch(t, []attribute.KeyValue{
			attribute.String("retrypipe.stage.name", "step"), attribute.Int("retrypipe.attempt.number", 1),
			attribute.Float64("retrypipe.retry.delay", 60), attribute.String("error.type", "*errors.errorString"),
		}, events[0].Attributes)

		brief, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		_, err = otelretry.Do(brief, p.Observer, policy, failAlways)
		require.ErrorIs(t, err, context.Canceled)

		policy.Hooks.OnRetry = func(context.Context, hooks.Event) error { return errSecret }
		_, err = otelretry.Do(t.Context(), p.Observer, policy, failAlways)
		require.Error(t, err)
		_, err = otelretry.Do(t.Context(), p.Observer, stage.Policy{MaxAttempts: -1}, failAlways)
		require.ErrorContains(t, err, "MaxAttempts")

		require.Equal(t, map[string]float64{
			"attempts": 4, "retries": 2, "outcomes exhausted": 1, "outcomes canceled": 1, "outcomes callback_failed": 1,
			"retry.delay count": 2, "retry.delay sum": 120, "call.duration *errors.errorString count": 4,
		}, p.series(t))
	})
}

func TestAStagesEventsGoOnOrUnderTheItemsSpan(t *testing.T) {
	type item struct{ span trace.Span }
	for _, kind := range []string{"live", "ended", "remote", "nil", "invalid"} {
		t.Run(kind, func(t *testing.T) {
			p := newRecorder(t, otelretry.Config{SpanOf: func(i any) trace.Span { return i.(item).span }})
			ctx, job := p.tracer.Start(t.Context(), "job")
			_, own := p.tracer.Start(t.Context(), "own")
			in, parent := item{own}, own
			switch kind {
			case "ended":
				own.End()
			case "remote":
				in.span = trace.SpanFromContext(trace.ContextWithRemoteSpanContext(ctx, own.SpanContext()))
			case "nil":
				in, parent = item{}, job
			case "invalid":
				in, parent = item{trace.SpanFromContext(t.Context())}, job
			}

			var seen trace.SpanID
			results, err := stage.Retry(otelretry.Time(p.Observer, func(ctx context.Context, _ item) (int, error) {
				seen = trace.SpanContextFromContext(ctx).SpanID()
				return 0, errSecret
			}), stage.Config[item]{Policy: p.policy(2, 0)}).Start(ctx, closedChan([]item{in}))
			require.NoError(t, err)
			require.Equal(t, 1, count(results))
			require.Equal(t, parent.SpanContext().SpanID(), seen)
			own.End()
			job.End()

			events := map[string]int{}
			for _, span := range p.spans.Ended() {
				events[span.Name()] = len(span.Events())
				if span.Name() == "retry step" {
					require.Equal(t, parent.SpanContext().SpanID(), span.Parent().SpanID())
				}
			}
			if kind == "live" {
				require.Equal(t, map[string]int{"job": 0, "own": 1}, events)
			} else {
				require.Equal(t, map[string]int{"job": 0, "own": 0, "retry step": 1}, events)
			}
		})
	}
}

func TestATransportReportsNoPartOfTheURL(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "secret", http.StatusServiceUnavailable)
	}))
	defer server.Close()
	p := newRecorder(t, otelretry.Config{})
	ctx, span := p.tracer.Start(t.Context(), "caller")
	address := strings.Replace(server.URL, "://", "://me:secret@", 1) + "/secret?token=secret"
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	require.NoError(t, err)
	resp, err := (&httpretry.Transport{Policy: p.policy(3, 0)}).RoundTrip(req)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	span.End()

	require.Equal(t, map[string]float64{"attempts": 3, "retries": 2, "outcomes exhausted": 1, "retry.delay count": 2}, p.series(t))
	require.Len(t, p.spans.Ended()[0].Events(), 2)
	require.Contains(t, p.dump(t), "503")
	require.NotContains(t, p.dump(t), "secret")
}

func TestCountsAddUpWhenAViewDropsAttributes(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader), sdkmetric.WithView(
		sdkmetric.NewView(sdkmetric.Instrument{Name: "*"}, sdkmetric.Stream{AttributeFilter: attribute.NewAllowKeysFilter()})))
	for _, name := range []string{"first", "second"} {
		observer, err := otelretry.New(otelretry.Config{Name: name, MeterProvider: provider})
		require.NoError(t, err)
		defer observer.Watch(&fixedStats{Pending: 15, Ready: 1, Running: 2, Waiting: 4, Full: true, Workers: 3, OpenBreakers: 5, Held: 1})()
	}
	sums := map[string]int64{}
	for _, m := range (&recorder{reader: reader}).collect(t) {
		if sum, ok := m.Data.(metricdata.Sum[int64]); ok && !sum.IsMonotonic {
			sums[m.Name] = sum.DataPoints[0].Value
		}
	}
	require.Equal(t, map[string]int64{
		"retrypipe.item.count": 30, "retrypipe.stage.full": 2, "retrypipe.worker.limit": 6, "retrypipe.breaker.open": 10, "retrypipe.held.count": 2,
	}, sums)
}

func TestHeldItemsAddUpAndTheirAgeIsTheLongest(t *testing.T) {
	p := newRecorder(t, otelretry.Config{})
	defer p.Watch(&fixedStats{Held: 3, OldestHeld: 90 * time.Second})()
	defer p.Watch(&fixedStats{Held: 4, OldestHeld: 1500 * time.Millisecond})()
	require.Equal(t, map[string]float64{"held.count": 7, "held.age": 90}, p.series(t))
}

// fixedStats is something with Stats that is not a stage, as an outbox is.
type fixedStats stage.Stats

func (s *fixedStats) Stats() stage.Stats { return stage.Stats(*s) }

func TestCountersNeverFallWhenASourceStartsAgain(t *testing.T) {
	p := newRecorder(t, otelretry.Config{})
	source := &fixedStats{Outcomes: map[hooks.Outcome]int64{}}
	stop := p.Watch(source)
	for _, c := range []struct{ total, want int64 }{{5, 5}, {6, 6}, {0, 6}, {2, 8}, {1, 9}} {
		source.Outcomes[hooks.Canceled] = c.total
		require.EqualValues(t, c.want, p.series(t)["outcomes canceled"])
	}
	stop()
	source.Outcomes[hooks.Canceled] = 100
	stop()
	require.EqualValues(t, 9, p.series(t)["outcomes canceled"])
}

type typedError struct {
	kind  string
	cause error
}

func (e typedError) Error() string     { return "secret" }
func (e typedError) ErrorType() string { return e.kind }
func (e typedError) Unwrap() error     { return e.cause }

func TestErrorTypeIsAKindAndNeverAText(t *testing.T) {
	for _, c := range []struct {
		err  error
		want string
	}{
		{fmt.Errorf("secret: %w", context.DeadlineExceeded), "timeout"},
		{&url.Error{URL: "secret", Err: os.ErrDeadlineExceeded}, "timeout"},
		{&url.Error{URL: "secret", Err: context.Canceled}, "canceled"},
		{strategy.RetryAfter(&httpretry.StatusError{Code: 429}, time.Second), "429"},
		{strategy.Permanent(&fs.PathError{Path: "secret", Err: url.EscapeError("secret")}), "url.EscapeError"},
		{errors.Join(errSecret, context.DeadlineExceeded), "timeout"},
		{fmt.Errorf("%w: %w", errSecret, errors.Join(&url.Error{Err: fmt.Errorf("%w", os.ErrDeadlineExceeded)})), "timeout"},
		{errors.Join(url.EscapeError("secret"), errSecret), "url.EscapeError"},
		{typedError{"quota", context.DeadlineExceeded}, "quota"},
		{errors.Join(errSecret, strategy.Permanent(typedError{"quota", nil})), "quota"},
		{typedError{"", typedError{"inner", nil}}, "inner"},
		{typedError{"", nil}, "otelretry_test.typedError"},
	} {
		p := newRecorder(t, otelretry.Config{Clock: clock.NewMock()})
		_, err := otelretry.Time(p.Observer, func(context.Context, int) (int, error) { return 0, c.err })(t.Context(), 0)
		require.Equal(t, c.err, err)
		require.Equal(t, map[string]float64{"call.duration " + c.want + " count": 1}, p.series(t))
	}
}

// BenchmarkStage shows what each part adds to an item that succeeds, on the real SDK.
func BenchmarkStage(b *testing.B) {
	for _, parts := range []string{"none", "Hooks", "Hooks+Time"} {
		b.Run(parts, func(b *testing.B) {
			p := newRecorder(b, otelretry.Config{})
			fn, c := func(_ context.Context, i int) (int, error) { return i, nil }, stage.Config[int]{Workers: 64}
			if parts != "none" {
				c.Policy.Hooks = p.Hooks()
			}
			if parts == "Hooks+Time" {
				fn = otelretry.Time(p.Observer, fn)
			}
			in := closedChan(make([]int, b.N))
			b.ReportAllocs()
			b.ResetTimer()
			results, err := stage.Retry(fn, c).Start(b.Context(), in)
			require.NoError(b, err)
			require.Equal(b, b.N, count(results))
		})
	}
}
