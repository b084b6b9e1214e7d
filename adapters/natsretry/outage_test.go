package natsretry_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/natsretry"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// quickRetries spends its four attempts in no time, so that a short outage would use them up.
var quickRetries = stage.Policy{Backoff: strategy.Fixed(time.Millisecond)}

func TestAnOutageTurnsNoMessageIntoADeadLetter(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]settings{
		"shared": {}, "keyed": {Key: keyOf}, "groups": {Group: stage.Grouping[jetstream.Msg]{Of: keyOf}}, "adaptive": {Adaptive: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			all := interleaved(60, "a", "b", "c", "d", "e", "f")
			r.publish(all...)
			var up atomic.Bool
			var landed landings
			s.Workers, s.MaxPending, s.Policy = 16, 300, quickRetries
			w := r.run(func(ctx context.Context, m jetstream.Msg) error {
				if !up.Load() {
					return errDown
				}
				return landed.take(ctx, m)
			}, config(s))
			w.awaitCalls(1)
			time.Sleep(time.Second)
			duringOutage := len(w.called())
			up.Store(true)
			require.EqualValues(t, len(all), r.drained().Delivered.Consumer)
			require.Empty(t, r.dead())
			require.ElementsMatch(t, all, landed.all())
			require.Less(t, duringOutage, 200)
			if s.Key != nil {
				landed.requireOrder(t)
			}
		})
	}
}

func TestBadMessagesThatOpenTheBreakerDoNotKeepOutTheGoodOnesBehindThem(t *testing.T) {
	r := newRig(t)
	r.publish(numbered("bad", 100)...)
	r.run(failOnly("bad"), config(settings{Policy: quickRetries}))
	r.unacknowledged(100)
	r.eventually("the bad ones have given up", func() bool {
		r.publish("good1")
		return r.deadCount() == 100
	})
	r.drained()
	require.Equal(t, "exhausted", r.dead()[0].Header.Get(natsretry.HeaderOutcome))
}

func TestRetriesThatAreAlwaysDueKeepNoNewMessageOut(t *testing.T) {
	r := newRig(t)
	r.publish(append(numbered("bad", 50), "good1")...)
	var landed landings
	r.run(func(ctx context.Context, m jetstream.Msg) error {
		if m.Subject() == "work.bad" {
			time.Sleep(10 * time.Millisecond)
			return errDown
		}
		return landed.take(ctx, m)
	}, config(settings{Policy: every(0), Breaker: stage.NoBreaker}))
	r.eventually("the good one has landed", func() bool { return len(landed.all()) == 1 })
}

func TestOnAQuietStreamABadMessageGivesUpAndOneThatFindsTheServiceDownIsHeld(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		err     error
		letters int
	}{"ordinary": {errDown, 1}, "unavailable": {strategy.Unavailable(errDown), 0}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.publish("a1")
			mock := clock.NewMock()
			w := r.run(func(context.Context, jetstream.Msg) error { return tc.err }, config(settings{Policy: stage.Policy{Clock: mock}}))
			w.awaitCalls(1)
			r.eventually("it has given up, or been tried for a long time", func() bool {
				mock.Add(time.Second)
				return r.deadCount() > 0 || mock.Now().Unix() > 60 && len(w.called()) > 8
			})
			require.Equal(t, tc.letters, r.deadCount())
		})
	}
}
