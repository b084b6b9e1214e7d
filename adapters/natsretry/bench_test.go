package natsretry_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/natsretry"
)

// A contender calls fn for the messages of the rig's consumer until ctx ends.
type contender func(ctx context.Context, js jetstream.JetStream, fn handler) error

func ours(s settings) contender {
	return func(ctx context.Context, js jetstream.JetStream, fn handler) error {
		return natsretry.Run(ctx, js, fn, config(s))
	}
}

// oursInAPipeline is Consume and one stage.
func oursInAPipeline(exclusive bool, s settings) contender {
	return func(ctx context.Context, js jetstream.JetStream, fn handler) error {
		return unlessCanceled(through(natsretry.Consume(js, source(exclusive)), fn, s).Drain(ctx))
	}
}

// byHand consumes with the client's own loop. Its workers sleep between attempts;
// with none, the loop makes the call itself.
func byHand(workers int, delay time.Duration) contender {
	return func(ctx context.Context, js jetstream.JetStream, fn handler) error {
		consumer, err := js.CreateConsumer(ctx, "WORK", jetstream.ConsumerConfig{Durable: "workers", MaxAckPending: 100_000})
		if err != nil {
			return err
		}
		handle := func(m jetstream.Msg) {
			for fn(ctx, m) != nil {
				time.Sleep(delay)
			}
			_ = m.Ack() // The benchmark waits for every acknowledgement.
		}
		take, queue := handle, make(chan jetstream.Msg, 1024)
		var pool sync.WaitGroup
		for range workers {
			take = func(m jetstream.Msg) { queue <- m }
			pool.Go(func() {
				for m := range queue {
					handle(m)
				}
			})
		}
		consuming, err := consumer.Consume(take, jetstream.PullMaxMessages(4096))
		if err == nil {
			<-ctx.Done()
			consuming.Drain()
			<-consuming.Closed()
		}
		close(queue)
		pool.Wait()
		return err
	}
}

// rate returns how many messages a second the processes get acknowledged together.
func (r *rig) rate(n int, call func(m jetstream.Msg, first bool) error, processes ...contender) float64 {
	tried := make([]atomic.Bool, n+1)
	var succeeded atomic.Int64
	finished := make(chan struct{})
	fn := func(_ context.Context, m jetstream.Msg) error {
		meta, _ := m.Metadata()
		err := call(m, !tried[meta.Sequence.Stream].Swap(true))
		if err == nil && succeeded.Add(1) == int64(n) {
			close(finished)
		}
		return err
	}
	ctx, stop := context.WithCancel(r.Context())
	var running sync.WaitGroup
	start := time.Now()
	for _, process := range processes {
		js := r.connect(r.url)
		running.Go(func() { require.NoError(r, process(ctx, js, fn)) })
	}
	<-finished
	r.drained()
	took := time.Since(start)
	stop()
	running.Wait()
	require.NoError(r, r.js.DeleteConsumer(r.Context(), "WORK", "workers"))
	return float64(n) / took.Seconds()
}

// BenchmarkRun times each side in turn, and gives the medians and their ratio.
func BenchmarkRun(b *testing.B) {
	const delay = 100 * time.Millisecond
	instant := func(jetstream.Msg, bool) error { return nil }
	flaky := func(m jetstream.Msg, first bool) error {
		time.Sleep(2 * time.Millisecond)
		if first && m.Data()[len(m.Data())-1] == '0' {
			return errDown
		}
		return nil
	}
	slow := func(d time.Duration) func(jetstream.Msg, bool) error {
		return func(jetstream.Msg, bool) error { time.Sleep(d); return nil }
	}
	pool := func(workers int) contender { return ours(settings{Workers: workers, Policy: every(delay)}) }
	ownKey := settings{Workers: 64, Key: func(m jetstream.Msg) string { return string(m.Data()) }}
	type side = []contender
	for _, tc := range []struct {
		name        string
		n           int
		call        func(jetstream.Msg, bool) error
		ours, other side
	}{
		{"clean/bare loop", 200_000, instant, side{pool(64)}, side{byHand(0, 0)}},
		{"clean, one worker/bare loop", 200_000, instant, side{pool(1)}, side{byHand(0, 0)}},
		{"clean, ten times as many/bare loop", 2_000_000, instant, side{pool(64)}, side{byHand(0, 0)}},
		{"clean, with Key/bare loop", 200_000, instant, side{ours(ownKey)}, side{byHand(0, 0)}},
		{"clean, Consume/bare loop", 200_000, instant, side{oursInAPipeline(false, settings{Workers: 64})}, side{byHand(0, 0)}},
		{"clean, Consume with Exclusive/bare loop", 200_000, instant, side{oursInAPipeline(true, ownKey)}, side{byHand(0, 0)}},
		{"flaky/sleeping pool", 20_000, flaky, side{pool(64)}, side{byHand(64, delay)}},
		{"10ms calls, three/one", 5000, slow(10 * time.Millisecond), side{pool(16), pool(16), pool(16)}, side{pool(16)}},
		{"200ms calls, three/one", 120, slow(200 * time.Millisecond), side{pool(8), pool(8), pool(8)}, side{pool(8)}},
	} {
		b.Run(tc.name, func(b *testing.B) {
			if testing.Short() {
				tc.n /= 100
			}
			r := newRigOnDisk(b)
			for bodies := range slices.Chunk(numbered("a", tc.n), 10_000) {
				r.publish(bodies...)
			}
			var mine, theirs []float64
			for b.Loop() {
				mine, theirs = append(mine, r.rate(tc.n, tc.call, tc.ours...)), append(theirs, r.rate(tc.n, tc.call, tc.other...))
			}
			median := func(rates []float64) float64 { return slices.Sorted(slices.Values(rates))[len(rates)/2] }
			b.ReportMetric(median(mine), "msgs/s")
			b.ReportMetric(median(theirs), "other-msgs/s")
			b.ReportMetric(median(mine)/median(theirs), "ratio")
		})
	}
}
