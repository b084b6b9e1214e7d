package natsretry_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/natsretry"
)

// afterCrashes leaves n messages delivered twice, as if the last crash had been in that group of suspects.
func (r *rig) afterCrashes(n int, ackWait time.Duration, group string) {
	r.consumer(jetstream.ConsumerConfig{AckWait: ackWait, Metadata: map[string]string{"retrypipe.suspects": group}})
	r.publish(numbered("a", n)...)
	consumer, err := r.js.Consumer(r.Context(), "WORK", "workers")
	require.NoError(r, err)
	for range 2 {
		var held []jetstream.Msg
		for range n {
			m, err := consumer.Next()
			require.NoError(r, err)
			held = append(held, m)
		}
		for _, m := range held {
			require.NoError(r, m.Nak())
		}
	}
	require.NoError(r, r.js.Conn().Flush())
}

// withRunAndConsume gives test a way to start a worker that has a MaxDeliveries of 2, and retries after an hour.
func withRunAndConsume(t *testing.T, test func(r *rig, start func(handler) *worker)) {
	t.Parallel()
	s := settings{Workers: 4, Policy: every(time.Hour)}
	t.Run("Run", func(t *testing.T) {
		r, c := newRig(t), config(s)
		c.AckWait, c.MaxDeliveries = 0, 2
		test(r, func(fn handler) *worker { return r.run(fn, c) })
	})
	t.Run("Consume", func(t *testing.T) {
		r, from := newRig(t), natsretry.SourceConfig{Stream: "WORK", Consumer: "workers", MaxDeliveries: 2}
		test(r, func(fn handler) *worker { return r.consume(fn, from, s) })
	})
}

func TestAMessageThatComesAheadOfThePoisonOneIsNoDeadLetter(t *testing.T) {
	withRunAndConsume(t, func(r *rig, start func(handler) *worker) {
		r.afterCrashes(5, time.Hour, "3,1")
		w := start(succeed)
		r.drained()
		require.ElementsMatch(r, []string{"a1", "a2", "a4", "a5"}, w.called())
		require.Equal(r, "a3", string(r.dead()[0].Data))
	})
}

func TestAMessageThatWaitsThroughTheCrashesOfAPoisonOneIsNoDeadLetter(t *testing.T) {
	withRunAndConsume(t, func(r *rig, start func(handler) *worker) {
		r.afterCrashes(3, 2*time.Second, "2,2")
		fn := func(ctx context.Context, m jetstream.Msg) error {
			if string(m.Data()) == "a2" {
				return hang(ctx, m)
			}
			return failOnly("a1")(ctx, m)
		}
		first := start(fn)
		r.eventually("the poison one is called", func() bool { return slices.Contains(first.called(), "a2") })
		first.conn.Close()
		second := start(fn)
		r.eventually("the waiting one is called again", func() bool { return slices.Contains(second.called(), "a1") })
		r.unacknowledged(1)
		require.Len(r, r.dead(), 1)
		require.Equal(r, "a2", string(r.dead()[0].Data))
	})
}

func TestAGracefulStopIsNoCrashOfAMessageThatWasSpared(t *testing.T) {
	withRunAndConsume(t, func(r *rig, start func(handler) *worker) {
		r.afterCrashes(1, time.Hour, "7,1")
		for range 3 {
			w := start(fail)
			w.awaitCalls(1)
			w.stop()
		}
		require.Empty(r, r.dead())
	})
}
