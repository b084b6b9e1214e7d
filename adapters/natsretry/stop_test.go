package natsretry_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/natsretry"
	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/hooks"
)

// quickStops makes the rig's consumer end each fetch soon, since a stop waits for that.
func (r *rig) quickStops(keyed bool) {
	c := jetstream.ConsumerConfig{AckWait: time.Hour, MaxRequestExpires: 10 * time.Millisecond, Metadata: map[string]string{"owner": "billing"}}
	if keyed {
		c.PriorityPolicy, c.PriorityGroups, c.PinnedTTL = jetstream.PriorityPolicyPinned, []string{"retrypipe"}, time.Hour
	}
	r.consumer(c)
}

// together returns a function that succeeds once n calls of it are running.
func together(n int) handler {
	var arrived atomic.Int64
	all := make(chan struct{})
	return func(ctx context.Context, _ jetstream.Msg) error {
		if arrived.Add(1) == int64(n) {
			close(all)
		}
		select {
		case <-all:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func TestGracefulRestartsHarmNoMessageThatWaitsForItsCall(t *testing.T) {
	r := newRig(t)
	r.quickStops(true)
	var all []string
	for i := range 40 {
		all = append(all, fmt.Sprintf("%c%c1", 'a'+i/26, 'a'+i%26))
	}
	r.publish(all...)
	c := config(settings{Key: keyOf})
	c.MaxDeliveries = 10
	var landed landings
	for range 15 {
		var once sync.Once
		w := r.run(func(ctx context.Context, m jetstream.Msg) (err error) {
			first := false
			once.Do(func() { first = true })
			if first {
				return landed.take(ctx, m)
			}
			<-ctx.Done()
			return ctx.Err()
		}, c)
		w.awaitCalls(1)
		r.await("workers", func(info *jetstream.ConsumerInfo) bool { return info.NumPending == 0 })
		w.stop()
	}
	require.Empty(t, r.dead())

	c.Stage.Workers = 25
	last := r.run(together(25), c)
	require.Equal(t, "billing", r.drained().Config.Metadata["owner"])
	require.ElementsMatch(t, all, append(landed.all(), last.called()...))
}

func TestGracefulRestartsHarmNoMessageThatWaitsForItsRetry(t *testing.T) {
	t.Parallel()
	for _, limit := range []int{1, 2, 6} {
		t.Run(fmt.Sprint("MaxDeliveries ", limit), func(t *testing.T) {
			r := newRig(t)
			r.quickStops(false)
			c := config(settings{Workers: 3, Policy: every(time.Hour)})
			c.MaxDeliveries = limit
			r.publish(numbered("a", 3)...)
			w := r.run(fail, c)
			// Each next process is there already, as in a rolling update. The last needs all three calls at once.
			for _, fn := range append(slices.Repeat([]handler{fail}, limit+3), together(3)) {
				w.awaitCalls(3)
				network := r.wire()
				next := r.runOn(r.connect(network.url), fn, c)
				r.eventually("the next one fetches", func() bool { return network.fetches() > 0 })
				w.stop()
				w = next
			}
			r.drained()
			require.Empty(t, r.dead())
		})
	}
}

func TestAnOrdinaryStopLeavesTheConsumerAsItWas(t *testing.T) {
	r := newRig(t)
	r.publish("a1")
	w := r.run(fail, config(settings{Policy: every(time.Hour)}))
	w.awaitCalls(1)
	before := r.unacknowledged(1).Config
	w.stop()
	require.Equal(t, before, r.unacknowledged(1).Config)
}

func TestACallKeepsItsGraceWhileAStandbyWaitsForIt(t *testing.T) {
	t.Parallel()
	for name, interrupt := range map[string]func(*worker){
		"a stop":        func(w *worker) { w.cancel() },
		"the pin moves": func(w *worker) { w.unpin(); w.conn.Flush() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			c := keyed(2*time.Second, every(0))
			c.Stage.Grace = time.Minute
			var landed landings
			fn := func(ctx context.Context, m jetstream.Msg) error {
				if string(m.Data()) == "a1" {
					if err := clockutil.Sleep(ctx, nil, 2*c.AckWait); err != nil {
						return landed.add("a1 is cancelled")
					}
				}
				return landed.take(ctx, m)
			}
			r.publish("a1", "a2")
			first := r.run(fn, c)
			first.awaitCalls(1)
			second := r.run(fn, c)
			r.await("workers", func(info *jetstream.ConsumerInfo) bool { return info.NumWaiting > 1 })
			interrupt(first)
			r.publish("a3")
			r.drained()
			require.Equal(t, numbered("a", 3), landed.all())
			require.False(t, slices.Contains(second.called(), "a1"))
			first.stop()
		})
	}
}

func TestTheHooksHearOfAMessageThatIsDeliveredTooOften(t *testing.T) {
	r := newRig(t)
	r.publish("a1")
	r.consumer(jetstream.ConsumerConfig{AckWait: time.Hour})
	r.redeliver(2)
	gaveUp := make(chan error, 1)
	c := config(settings{})
	c.MaxDeliveries, c.Stage.Policy.Hooks.OnGiveUp = 2, func(_ context.Context, e hooks.Event) { gaveUp <- e.Err }
	w := r.run(fail, c)
	r.drained()
	require.ErrorIs(t, <-gaveUp, natsretry.ErrMaxDeliveries)
	require.Empty(t, w.called())
	require.Equal(t, "0", r.dead()[0].Header.Get(natsretry.HeaderAttempts))
}

// redeliver raises the count of the next message, as n crashes would.
func (r *rig) redeliver(n int) {
	consumer, err := r.js.Consumer(r.Context(), "WORK", "workers")
	require.NoError(r, err)
	for range n {
		var m jetstream.Msg
		r.eventually("a message comes", func() bool {
			m, err = consumer.Next(jetstream.FetchMaxWait(10 * time.Millisecond))
			return err == nil
		})
		require.NoError(r, m.Nak())
	}
	require.NoError(r, r.js.Conn().Flush())
}

func TestGracefulStopsDoNotHideCrashes(t *testing.T) {
	r := newRig(t)
	r.quickStops(false)
	r.publish("a1")
	c := config(settings{Policy: every(time.Hour)})
	c.MaxDeliveries = 3
	for range c.MaxDeliveries {
		w := r.run(fail, c)
		w.awaitCalls(1)
		w.stop()
		r.redeliver(1)
	}
	w := r.run(fail, c)
	r.drained()
	require.Empty(t, w.called())
	require.Len(t, r.dead(), 1)
}

func TestTheRecordOfStopsThatAnEarlierReleaseWroteIsRead(t *testing.T) {
	r := newRig(t)
	r.publish("a1")
	r.consumer(jetstream.ConsumerConfig{AckWait: time.Hour, Metadata: map[string]string{"retrypipe.graceful_stops": `[{"up_to":1,"stops":3}]`}})
	r.redeliver(3)
	c := config(settings{})
	c.MaxDeliveries = 1
	w := r.run(succeed, c)
	r.drained()
	require.Equal(t, []string{"a1"}, w.called())
}

func TestASuspectsAcknowledgementIsRepeatedIfItIsLost(t *testing.T) {
	r := newRig(t)
	network := r.wire()
	r.publish("a1")
	r.consumer(jetstream.ConsumerConfig{AckWait: time.Hour})
	r.redeliver(1)
	c := config(settings{})
	c.MaxDeliveries = 5
	r.runOn(r.connect(network.url), func(context.Context, jetstream.Msg) error {
		network.mute()
		return nil
	}, c)
	r.eventually("it has acknowledged", func() bool { return strings.Contains(network.sent(), "+ACK") })
	network.connectTo(r.server.Addr().String())
	require.EqualValues(t, 2, r.drained().Delivered.Consumer)
}

func TestACallThatFailsWithinGraceIsHandedBackWhileAnotherRuns(t *testing.T) {
	r := newRig(t)
	r.publish("a1", "b1", "c1")
	release := map[string]chan struct{}{"a1": make(chan struct{}), "b1": make(chan struct{})}
	defer close(release["b1"])
	first := r.run(func(_ context.Context, m jetstream.Msg) error {
		if wait, ok := release[string(m.Data())]; ok {
			<-wait
		}
		return errDown
	}, config(settings{Workers: 3, Grace: time.Hour, Policy: every(time.Hour)}))
	first.awaitCalls(3)
	first.cancel()
	second := r.run(succeed, config(settings{}))
	second.awaitCalls(1)
	close(release["a1"])
	second.awaitCalls(2)
	require.Equal(t, []string{"c1", "a1"}, second.called())
}

func TestAMessageIsNotTakenForPoisonOnARecordOfStopsThatMayBeOld(t *testing.T) {
	r := newRig(t)
	network := r.wire()
	r.publish("a1")
	r.consumer(jetstream.ConsumerConfig{AckWait: time.Hour})
	r.redeliver(2)
	js := r.connect(network.url)
	network.last.Store("CONSUMER.MSG.NEXT")
	c := config(settings{})
	c.MaxDeliveries = 2
	r.runOn(js, succeed, c).awaitCalls(1)
	network.connectTo("")
}
