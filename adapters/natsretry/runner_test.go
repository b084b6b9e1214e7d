package natsretry_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/natsretry"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func (r *rig) startRunner(runner *natsretry.Runner) *worker {
	return r.start(r.js, nil, func(ctx context.Context, _ handler) error { return runner.Run(ctx) })
}

func hasKey(key string) func(stage.Status[any]) bool {
	return func(s stage.Status[any]) bool { return s.Key == key }
}

func TestARunnerShowsItsMessagesAndRetriesOrCancelsThem(t *testing.T) {
	r := newRig(t)
	var up atomic.Bool
	runner := natsretry.NewRunner(r.js, func(context.Context, jetstream.Msg) error {
		if up.Load() {
			return nil
		}
		return errDown
	}, config(settings{Key: keyOf, Policy: every(time.Hour)}))
	require.Equal(t, "workers", runner.Name())
	require.Zero(t, runner.Stats().Pending)
	require.Empty(t, slices.Collect(runner.Scan()))

	r.publish("a1", "a2", "b1")
	r.startRunner(runner)
	r.eventually("two wait", func() bool { return runner.Stats().Waiting == 2 && runner.Stats().Pending == 3 })
	require.ErrorContains(t, runner.Run(t.Context()), "running already")
	states := map[string]stage.State{}
	for s := range runner.Scan() {
		states[string(s.Input.(jetstream.Msg).Data())] = s.State
	}
	require.Equal(t, map[string]stage.State{"a1": stage.Waiting, "a2": stage.Queued, "b1": stage.Waiting}, states)

	require.Equal(t, 2, runner.CancelWhere(hasKey("work.a")))
	r.unacknowledged(1)
	up.Store(true)
	require.Equal(t, 1, runner.RetryWhere(hasKey("work.b")))
	require.EqualValues(t, 3, r.drained().Delivered.Consumer)
	require.Empty(t, r.dead())
}

func TestARunnersTotalsOutlastALostLeaseAndARestart(t *testing.T) {
	r := newRig(t)
	runner := natsretry.NewRunner(r.js, func(ctx context.Context, _ jetstream.Msg) error {
		if stage.AttemptNumber(ctx) == 1 {
			return errDown
		}
		return nil
	}, config(settings{Key: keyOf, Policy: every(0)}))
	for range 2 {
		w := r.startRunner(runner)
		r.publish("a1")
		r.drained()
		// Another client gets a delivery, which ends the lease.
		r.eventually("the pin has moved", func() bool { return r.stealDelivery() })
		r.drained()
		w.stop()
	}
	stats, published := runner.Stats(), int64(r.drained().Delivered.Stream)
	require.Zero(t, stats.Workers)
	require.Equal(t, map[hooks.Outcome]int64{hooks.Succeeded: published}, stats.Outcomes)
	require.Equal(t, []int64{2 * published, published}, []int64{stats.Attempts, stats.Retries})
}

// stealDelivery publishes a message, and reports whether it got that ahead of the
// process that had the pin. If so, it hands the message back.
func (r *rig) stealDelivery() bool {
	consumer, err := r.js.Consumer(r.Context(), "WORK", "workers")
	require.NoError(r, err)
	batch, err := consumer.Fetch(1, jetstream.FetchPriorityGroup("retrypipe"), jetstream.FetchMaxWait(300*time.Millisecond))
	require.NoError(r, err)
	r.unpin()
	r.publish("b1")
	for m := range batch.Messages() {
		require.NoError(r, m.Nak())
		r.unpin()
		return true
	}
	r.drained()
	return false
}

func TestARunnerShowsWhatItsBreakerHolds(t *testing.T) {
	r := newRig(t)
	r.publish(numbered("a", 20)...)
	runner := natsretry.NewRunner(r.js, func(context.Context, jetstream.Msg) error {
		return strategy.Unavailable(errDown)
	}, config(settings{Policy: quickRetries}))
	w := r.startRunner(runner)
	r.eventually("all are held", func() bool {
		stats := runner.Stats()
		return stats.Held == 20 && stats.OldestHeld > 100*time.Millisecond && stats.OpenBreakers == 1
	})
	w.stop()
	require.Zero(t, runner.Stats().Held)
	require.Zero(t, runner.Stats().OldestHeld)
}
