package natsretry_test

import (
	"context"
	"errors"
	"reflect"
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

type grouping = stage.Grouping[jetstream.Msg]

// limiter is a Limiter and a Quota's, which refuses everything with its error.
type limiter struct{ error }

func (l limiter) Wait(context.Context) error       { return l.error }
func (l limiter) WaitN(context.Context, int) error { return l.error }

// hang returns once its context ends.
func hang(ctx context.Context, _ jetstream.Msg) error {
	<-ctx.Done()
	return ctx.Err()
}

// deadLetterSays runs the messages, and requires a dead letter with an outcome and an error.
func deadLetterSays(outcome hooks.Outcome, text string, fn handler, s settings, bodies ...string) func(*rig) {
	return func(r *rig) {
		r.publish(bodies...)
		r.run(fn, config(s))
		r.eventually("there is a dead letter", func() bool { return r.deadCount() > 0 })
		header := r.dead()[0].Header
		require.Equal(r, outcome.String(), header.Get(natsretry.HeaderOutcome))
		require.Contains(r, header.Get(natsretry.HeaderError), text)
	}
}

// callsAre runs the messages a1, a2 and b1 with a function that hangs, and requires which are called.
func callsAre(s settings, want ...string) func(*rig) {
	return func(r *rig) {
		r.publish("a1", "a2", "b1")
		w := r.run(hang, config(s))
		w.awaitCalls(len(want))
		time.Sleep(100 * time.Millisecond)
		require.ElementsMatch(r, want, w.called())
	}
}

func refused(name string, s settings) func(*rig) {
	return func(r *rig) { require.ErrorContains(r, r.run(succeed, config(s)).ended(), name) }
}

func settingChecks() map[string]func(*rig) {
	shortHold := stage.BreakerConfig{Threshold: 1, Cooldown: time.Millisecond, MaxHold: 20 * time.Millisecond}
	hint := func(context.Context, jetstream.Msg) error { return strategy.RetryAfter(errDown, 10*time.Minute) }
	quota := stage.Quota[jetstream.Msg]{Cost: func(jetstream.Msg) int { return 1 }, Limiter: limiter{errors.New("no quota")}}
	paused := new(stage.Gate)
	paused.Pause()
	return map[string]func(*rig){
		"Ordered":          refused("Stage.Ordered", settings{Ordered: true}),
		"Journal":          refused("Stage.Journal", settings{Journal: journal{}}),
		"Workers":          callsAre(settings{Workers: 2}, "a1", "a2"),
		"MaxPending":       callsAre(settings{Workers: 3, MaxPending: 1}, "a1"),
		"Key":              callsAre(settings{Workers: 3, Key: keyOf}, "a1", "b1"),
		"Gate":             callsAre(settings{Gate: paused}),
		"Group.Workers":    callsAre(settings{Workers: 2, Group: grouping{Of: keyOf, Workers: 1}}, "a1", "b1"),
		"Group.Every":      callsAre(settings{Workers: 2, Group: grouping{Of: keyOf, Every: time.Hour}}, "a1", "b1"),
		"Policy":           deadLetterSays(hooks.Exhausted, "down", fail, settings{Policy: stage.Policy{MaxAttempts: 1}}, "a1"),
		"Limiter":          deadLetterSays(hooks.CallbackFailed, "no token", succeed, settings{Limiter: limiter{errors.New("no token")}}, "a1"),
		"Quota":            deadLetterSays(hooks.CallbackFailed, "no quota", succeed, settings{Quota: quota}, "a1"),
		"Breaker":          deadLetterSays(hooks.Expired, stage.ErrBreakerOpen.Error(), fail, settings{Breaker: stage.NewBreaker(shortHold)}, "a1"),
		"Group.Breaker":    deadLetterSays(hooks.Expired, stage.ErrBreakerOpen.Error(), fail, settings{Group: grouping{Of: keyOf, Breaker: &shortHold}}, "a1"),
		"Group.MaxBacklog": deadLetterSays(hooks.Declined, stage.ErrGroupFull.Error(), hint, settings{Group: grouping{Of: keyOf, MaxBacklog: 2}}, numbered("a", 5)...),
		"Group.Of": func(r *rig) { // One group is down, and has a default breaker to itself.
			r.publish(append(numbered("down", 300), numbered("up", 300)...)...)
			r.run(failOnly("down"), config(settings{Policy: quickRetries, Group: grouping{Of: keyOf}}))
			r.await("workers", func(info *jetstream.ConsumerInfo) bool { return info.NumPending == 0 && info.NumAckPending == 300 })
			require.Empty(r, r.dead())
		},
		"Priority":  func(r *rig) { urgentGoesFirst(r, r.runStage) },
		"NotBefore": func(r *rig) { scheduledKeepNoOtherOut(r, r.runStage) },
		"Deadline":  func(r *rig) { staleAreDeadLetters(r, r.runStage) },
		"Name": func(r *rig) {
			names := make(chan string, 1)
			r.publish("a1")
			r.run(succeed, config(settings{Name: "charge", Policy: stage.Policy{Hooks: hooks.Hooks{
				OnSuccess: func(_ context.Context, e hooks.Event) { names <- e.Stage },
			}}}))
			require.Equal(r, "charge", <-names)
		},
		"Grace": func(r *rig) {
			stopped := make(chan struct{})
			r.publish("a1")
			w := r.run(func(ctx context.Context, _ jetstream.Msg) error { <-stopped; return ctx.Err() }, config(settings{Grace: time.Hour}))
			w.awaitCalls(1)
			w.cancel()
			close(stopped)
			r.drained()
		},
		"Dedupe": func(r *rig) {
			gate := new(stage.Gate)
			gate.Pause()
			w := r.run(succeed, config(settings{Key: keyOf, Dedupe: true, Gate: gate}))
			r.publish(interleaved(50, "a", "b")...)
			r.await("workers", func(info *jetstream.ConsumerInfo) bool { return info.NumPending == 0 && info.NumAckPending == 2 })
			gate.Resume()
			r.drained()
			require.ElementsMatch(r, []string{"a50", "b50"}, w.called())
			require.Empty(r, r.dead())
		},
		"Adaptive": func(r *rig) { // The calls are slower than any fetch ahead, and the limit still grows.
			var running atomic.Int32
			var grown atomic.Bool
			r.publish(numbered("a", 2000)...)
			r.run(func(context.Context, jetstream.Msg) error {
				defer running.Add(-1)
				grown.CompareAndSwap(false, running.Add(1) > 8)
				time.Sleep(500 * time.Millisecond)
				return nil
			}, config(settings{Adaptive: true}))
			r.eventually("the limit has grown", grown.Load)
		},
	}
}

func TestEverySettingOfAStageWorksOrIsRefusedByName(t *testing.T) {
	t.Parallel()
	var names []string
	for field := range reflect.TypeFor[settings]().Fields() {
		names = append(names, field.Name)
	}
	for field := range reflect.TypeFor[grouping]().Fields() {
		names = append(names, "Group."+field.Name)
	}
	checks := settingChecks()
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == "Group" }) {
		t.Run(name, func(t *testing.T) {
			require.Contains(t, checks, name, "make this setting work in Run, or refuse it, and add its check")
			checks[name](newRig(t))
		})
	}
}
