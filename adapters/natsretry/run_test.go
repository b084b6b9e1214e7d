package natsretry_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/natsretry/internal/local"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestRetriesHappenInTheProcessWithOneDelivery(t *testing.T) {
	r := newRig(t)
	r.publish(numbered("a", 500)...)
	w := r.run(func(ctx context.Context, _ jetstream.Msg) error {
		if stage.AttemptNumber(ctx) < 3 {
			return errDown
		}
		return nil
	}, config(settings{Workers: 4, Breaker: stage.NoBreaker, Policy: every(10 * time.Millisecond)}))
	require.EqualValues(t, 500, r.drained().Delivered.Consumer)
	w.stop()
	require.Len(t, w.called(), 1500)
	require.Empty(t, r.dead())
}

func TestACallOrAWaitLongerThanAckWaitGetsNoSecondDelivery(t *testing.T) {
	const ackWait = 2 * time.Second
	r := newRig(t)
	c := config(settings{Workers: 2, Policy: every(2 * ackWait)})
	c.AckWait = ackWait
	fn := func(ctx context.Context, m jetstream.Msg) error {
		if string(m.Data()) == "call1" {
			time.Sleep(2 * ackWait)
		} else if stage.AttemptNumber(ctx) == 1 {
			return errDown
		}
		return nil
	}
	first, second := r.run(fn, c), r.run(fn, c)
	r.publish("call1", "wait1")
	require.EqualValues(t, 2, r.drained().Delivered.Consumer)
	require.ElementsMatch(t, []string{"call1", "wait1", "wait1"}, append(first.called(), second.called()...))
}

func TestAGracefulStopHandsBackAtOnceAndRepeatsNothingFinished(t *testing.T) {
	r := newRig(t)
	r.publish(slices.Concat(numbered("done", 100), numbered("wait", 100), []string{"slow1"}, numbered("slow", 300)[1:])...)
	release := make(chan struct{})
	first := r.run(func(_ context.Context, m jetstream.Msg) error {
		switch m.Subject() {
		case "work.wait":
			return errDown
		case "work.slow":
			<-release
		}
		return nil
	}, config(settings{Policy: every(time.Hour), Breaker: stage.NoBreaker, Grace: time.Hour}))
	first.awaitCalls(201)
	first.cancel()

	// All but the running call go to the other worker before that call ends.
	second := r.run(succeed, config(settings{}))
	second.awaitCalls(399)
	close(release)
	first.stop()
	r.drained()
	require.ElementsMatch(t, slices.Concat(numbered("wait", 100), numbered("slow", 300)[1:]), second.called())
}

func TestStopsUnderLoadLeaveNothingHeldAndRepeatNothing(t *testing.T) {
	t.Parallel()
	t.Run("one server", func(t *testing.T) { stopUnderLoad(t, newRig(t)) })
	t.Run("a cluster", func(t *testing.T) {
		r, _ := newCluster(t)
		r.consumer(jetstream.ConsumerConfig{AckWait: time.Hour})
		stopUnderLoad(t, r)
	})
}

func stopUnderLoad(t *testing.T, r *rig) {
	all := numbered("a", 1600)
	var called []string
	for bodies := range slices.Chunk(all, 400) {
		w := r.run(succeed, config(settings{Workers: 4}))
		r.publish(bodies[:100]...)
		w.awaitCalls(1)
		time.AfterFunc(3*time.Millisecond, w.cancel)
		r.publish(bodies[100:]...)
		require.NoError(t, w.ended())
		called = append(called, w.called()...)
	}
	last := r.run(succeed, config(settings{}))
	r.drained()
	require.Equal(t, slices.Sorted(slices.Values(all)), slices.Sorted(slices.Values(append(called, last.called()...))))
}

func TestAStopIsNotAnAttempt(t *testing.T) {
	r := newRig(t)
	r.publish("a1")
	c := config(settings{Policy: stage.Policy{MaxAttempts: 2, Backoff: strategy.Fixed(time.Hour)}})
	for range 5 {
		w := r.run(fail, c)
		w.awaitCalls(1)
		w.stop()
	}
	r.run(func(ctx context.Context, _ jetstream.Msg) error {
		if stage.AttemptNumber(ctx) != 1 {
			return errRefused
		}
		return nil
	}, c)
	require.EqualValues(t, 6, r.drained().Delivered.Consumer)
	require.Empty(t, r.dead())
}

func TestAProcessTakesOnlyWhatItHasRoomFor(t *testing.T) {
	t.Parallel()
	paused := new(stage.Gate)
	paused.Pause()
	for name, tc := range map[string]struct {
		fn   handler
		s    settings
		held int
	}{
		"busy":    {hang, settings{Workers: 8}, 8},
		"paused":  {succeed, settings{Workers: 8, Gate: paused}, 8},
		"waiting": {fail, settings{Workers: 8, MaxPending: 70, Breaker: stage.NoBreaker, Policy: every(time.Hour)}, 70},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.publish(numbered("a", 300)...)
			r.run(tc.fn, config(tc.s))
			r.unacknowledged(tc.held)
			other := r.run(succeed, config(settings{MaxPending: 70}))
			other.awaitCalls(300 - tc.held)
			require.EqualValues(t, 300, r.unacknowledged(tc.held).Delivered.Consumer)
		})
	}
}

func TestAHeldGroupKeepsNoOtherFromBeingFetched(t *testing.T) {
	r := newRig(t)
	r.publish(append(numbered("limited", 300), "free1")...)
	w := r.run(func(_ context.Context, m jetstream.Msg) error {
		if m.Subject() == "work.limited" {
			return strategy.RetryAfter(errDown, 10*time.Minute)
		}
		return nil
	}, config(settings{Group: stage.Grouping[jetstream.Msg]{Of: keyOf}}))
	w.awaitCalls(2)
	require.Equal(t, []string{"limited1", "free1"}, w.called())
}

func TestAServerRestartLongerThanAckWaitIsRiddenOut(t *testing.T) {
	t.Parallel()
	for name, key := range map[string]func(jetstream.Msg) string{"shared": nil, "keyed": keyOf} {
		t.Run(name, func(t *testing.T) {
			r := newRigOnDisk(t)
			network := r.wire()
			var up atomic.Bool
			var landed landings
			c := config(settings{Workers: 4, Key: key, Policy: every(50 * time.Millisecond)})
			c.AckWait = 2 * time.Second
			all := interleaved(25, "a", "b", "c", "d")
			w := r.runOn(r.connect(network.url), func(_ context.Context, m jetstream.Msg) error {
				if !up.Load() {
					return errDown
				}
				return landed.add(string(m.Data()))
			}, c)
			r.publish(all[:50]...)
			r.unacknowledged(50)

			network.connectTo("")
			local.Stop(r.server)
			time.Sleep(c.AckWait + c.AckWait/4)
			r.startServer()
			r.js = r.connect(r.server.ClientURL())
			network.connectTo(r.server.Addr().String())
			r.publish(all[50:]...)
			up.Store(true)

			r.drained()
			w.stop()
			require.ElementsMatch(t, all, landed.distinct())
			if key != nil {
				landed.requireOrder(t)
			}
		})
	}
}

func TestAFunctionThatAcknowledgesByHabitDoesNoHarm(t *testing.T) {
	r := newRig(t)
	r.publish(numbered("a", 10)...)
	w := r.run(func(_ context.Context, m jetstream.Msg) error { return m.Ack() }, config(settings{Key: keyOf}))
	w.awaitCalls(10)
	r.drained()
	w.stop()
	require.Equal(t, numbered("a", 10), w.called())
}

func TestAGroupThatHangsAtItsAdaptiveLimitKeepsNoOtherFromBeingFetched(t *testing.T) {
	r := newRig(t)
	r.publish(append(numbered("stuck", 50), "free1")...)
	w := r.run(hang, config(settings{Adaptive: true, Group: grouping{Of: keyOf}}))
	r.eventually("the other group is called", func() bool { return slices.Contains(w.called(), "free1") })
}

func TestMessagesThatEndUncalledMakeRoomForMore(t *testing.T) {
	r := newRig(t)
	r.publish(numbered("a", 20)...)
	r.run(succeed, config(settings{Limiter: limiter{errDown}}))
	r.drained()
	require.Equal(t, 20, r.deadCount())
}

func TestRunHoldsNoMoreThanMaxBytesAndOneMessage(t *testing.T) {
	t.Parallel()
	for name, key := range map[string]func(jetstream.Msg) string{"shared": nil, "keyed": keyOf} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			for range 30 {
				r.publishMsg(nil, pattern(30_000))
			}
			gate := new(stage.Gate)
			gate.Pause()
			c := config(settings{Workers: 64, Key: key, Gate: gate})
			c.MaxBytes = 100_000
			r.run(succeed, c)
			r.unacknowledged(4)
			time.Sleep(300 * time.Millisecond)
			r.unacknowledged(4)
			gate.Resume()
			require.EqualValues(t, 30, r.drained().Delivered.Consumer)
		})
	}
}
