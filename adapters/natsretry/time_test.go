package natsretry_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/natsretry"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// A starter runs a stage on the rig's messages, with Run or with Consume.
type starter func(handler, settings) *worker

func (r *rig) runStage(fn handler, s settings) *worker     { return r.run(fn, config(s)) }
func (r *rig) consumeStage(fn handler, s settings) *worker { return r.consume(fn, source(false), s) }

// timeOf gives the messages of one key a time, and the others none.
func timeOf(key string, at time.Time) func(jetstream.Msg) time.Time {
	return func(m jetstream.Msg) time.Time {
		if m.Subject() == "work."+key {
			return at
		}
		return time.Time{}
	}
}

func urgentGoesFirst(r *rig, start starter) {
	r.publish(append(numbered("a", 1000), "urgent1")...)
	gate, seen := new(stage.Gate), make(chan struct{})
	gate.Pause()
	w := start(succeed, settings{Gate: gate, Priority: func(m jetstream.Msg) int {
		if m.Subject() == "work.a" {
			return 0
		}
		return 1
	}, NotBefore: func(m jetstream.Msg) time.Time {
		if string(m.Data()) == "last1" {
			close(seen)
		}
		return time.Time{}
	}})
	r.publish("last1") // Once the stage asks about it, the urgent one is in.
	r.eventually("all are held", func() bool {
		select {
		case <-seen:
			return true
		default:
			return false
		}
	})
	gate.Resume()
	r.drained()
	require.Equal(r, "urgent1", w.called()[0])
}

func scheduledKeepNoOtherOut(r *rig, start starter) {
	r.publish(append(numbered("later", 500), "now1")...)
	w := start(succeed, settings{NotBefore: timeOf("later", time.Now().Add(48*time.Hour))})
	w.awaitCalls(1)
	r.unacknowledged(500)
	w.stop()
	require.Equal(r, []string{"now1"}, w.called())

	due := time.Now().Add(300 * time.Millisecond)
	start(func(context.Context, jetstream.Msg) error {
		if time.Now().Before(due) {
			return errRefused
		}
		return nil
	}, settings{NotBefore: timeOf("later", due)})
	r.drained()
	require.Zero(r, r.deadCount())
}

func staleAreDeadLetters(r *rig, start starter) {
	r.publish(append(numbered("stale", 20), "fresh1")...)
	w := start(succeed, settings{Deadline: timeOf("stale", time.Now())})
	r.drained()
	require.Equal(r, []string{"fresh1"}, w.called())
	letters := r.dead()
	require.Len(r, letters, 20)
	require.Equal(r, "expired", letters[0].Header.Get(natsretry.HeaderOutcome))
}

func pollingIsOneDelivery(r *rig, start starter) {
	r.publish(append(numbered("job", 50), "finish1")...)
	var finished atomic.Bool
	var polls atomic.Int32
	start(func(_ context.Context, m jetstream.Msg) error {
		if m.Subject() == "work.finish" {
			finished.Store(true)
		} else if polls.Add(1) < 500 || !finished.Load() {
			return strategy.Again(time.Millisecond)
		}
		return nil
	}, settings{Policy: stage.Policy{MaxAttempts: 1}})
	require.EqualValues(r, 51, r.drained().Delivered.Consumer)
	require.GreaterOrEqual(r, polls.Load(), int32(500))
	require.Zero(r, r.deadCount())
}

func TestRunPollsWithAgain(t *testing.T) {
	r := newRig(t)
	pollingIsOneDelivery(r, r.runStage)
}

func TestAStageAfterConsumeKeepsTimeAndPriority(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*rig, starter){
		"Priority": urgentGoesFirst, "NotBefore": scheduledKeepNoOtherOut, "Deadline": staleAreDeadLetters, "Again": pollingIsOneDelivery,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			test(r, r.consumeStage)
		})
	}
}
