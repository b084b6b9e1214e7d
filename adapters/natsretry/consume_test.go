package natsretry_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/natsretry"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

type messages = pipeline.Stream[jetstream.Msg]

func source(exclusive bool) natsretry.SourceConfig {
	return natsretry.SourceConfig{Stream: "WORK", Consumer: "workers", AckWait: time.Hour, Exclusive: exclusive}
}

// inBothModes runs a test on a shared consumer, and on an exclusive one.
func inBothModes(t *testing.T, test func(*testing.T, *rig, natsretry.SourceConfig)) {
	t.Parallel()
	for name, exclusive := range map[string]bool{"shared": false, "exclusive": true} {
		t.Run(name, func(t *testing.T) { test(t, newRig(t), source(exclusive)) })
	}
}

// through adds a stage that calls fn, and passes the message on.
func through(s messages, fn handler, c settings) messages {
	return pipeline.Then(s, stage.Retry(func(ctx context.Context, m jetstream.Msg) (jetstream.Msg, error) { return m, fn(ctx, m) }, c))
}

// consume is run for a pipeline of one stage.
func (r *rig) consume(fn handler, from natsretry.SourceConfig, c settings) *worker {
	return r.consumeOn(r.connect(r.url), fn, from, c)
}

func (r *rig) consumeOn(js jetstream.JetStream, fn handler, from natsretry.SourceConfig, c settings) *worker {
	return r.start(js, fn, func(ctx context.Context, fn handler) error {
		return unlessCanceled(through(natsretry.Consume(js, from), fn, c).DeadLetters(natsretry.DeadLetters(js, "dead")).Drain(ctx))
	})
}

// drain runs a pipeline until the worker is stopped.
func drain[T any](r *rig, s pipeline.Stream[T]) *worker {
	return r.start(r.js, nil, func(ctx context.Context, _ handler) error { return unlessCanceled(s.Drain(ctx)) })
}

func unlessCanceled(err error) error {
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func words(m jetstream.Msg) ([]string, error) {
	if len(m.Data()) == 0 {
		return nil, errors.New("it is empty")
	}
	return strings.Fields(string(m.Data())), nil
}

func TestAMessageIsAcknowledgedOnceAllThatWasMadeFromItIsFinished(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig, from natsretry.SourceConfig) {
		var landed landings
		var up atomic.Bool
		save := stage.RetryBatch(func(_ context.Context, rows []string) ([]struct{}, error) {
			errs := make([]error, len(rows))
			for i, row := range rows {
				if row == "late" && !up.Load() {
					errs[i] = errDown
				} else {
					errs[i] = landed.add(row)
				}
			}
			return nil, &stage.BatchError{Errs: errs}
		}, stage.Batching[string]{Size: 10, Linger: 10 * time.Millisecond}, stage.Config[string]{
			Policy: every(10 * time.Millisecond), Breaker: stage.NoBreaker,
		})
		w := drain(r, pipeline.Then(pipeline.Parse(natsretry.Consume(r.js, from), words), save))
		r.publishMsg(nil, []byte("early late"))
		r.publish(numbered("b", 500)...)
		r.eventually("the rest have landed", func() bool { return len(landed.all()) == 501 })
		require.Zero(t, r.unacknowledged(1).AckFloor.Stream)
		up.Store(true)
		require.EqualValues(t, 501, r.drained().Delivered.Consumer)
		w.stop()
		require.Len(t, landed.all(), 502)
	})
}

func TestEachFailureOfAPipelineIsOneDeadLetterAlsoIfItsMessageComesAgain(t *testing.T) {
	r := newRig(t)
	r.publishMsg(nil, []byte("bad good worse"))
	r.publishMsg(nil, nil)
	for range 2 {
		save := stage.Retry(func(_ context.Context, row string) (string, error) {
			if row != "good" {
				return "", strategy.Permanent(errors.New(row))
			}
			return row, nil
		}, stage.Config[string]{Name: "save"})
		rows := pipeline.Parse(natsretry.Consume(r.js, source(false)), words)
		w := drain(r, pipeline.Then(rows, save).DeadLetters(natsretry.DeadLetters(r.js, "dead")))
		r.drained()
		w.stop()
		// The next consumer of that name starts over, as if the acknowledgements were lost.
		require.NoError(t, r.js.DeleteConsumer(t.Context(), "WORK", "workers"))
	}
	var letters []string
	for _, m := range r.dead() {
		h := m.Header
		letters = append(letters, fmt.Sprintf("%s %q %s %s: %s", h.Get(natsretry.HeaderSequence), m.Data,
			h.Get(natsretry.HeaderOutcome), h.Get(natsretry.HeaderStage), h.Get(natsretry.HeaderError)))
	}
	require.ElementsMatch(t, []string{
		`1 "bad good worse" declined save: bad`, `1 "bad good worse" declined save: worse`, `2 "" declined parse-2: it is empty`,
	}, letters)
}

func TestAChunkThatFailsIsADeadLetterForEachOfItsMessages(t *testing.T) {
	r := newRig(t)
	r.publish(numbered("a", 3)...)
	chunks := pipeline.Chunk(natsretry.Consume(r.js, source(false)), pipeline.Chunking{Size: 3, Linger: time.Hour})
	save := stage.Retry(func(context.Context, []jetstream.Msg) (int, error) { return 0, errRefused }, stage.Config[[]jetstream.Msg]{})
	drain(r, pipeline.Then(chunks, save).DeadLetters(natsretry.DeadLetters(r.js, "dead")))
	r.drained()
	require.Len(t, r.dead(), 3)
}

func TestADeadLetterThatCannotBeKeptStopsThePipelineAndLosesNothing(t *testing.T) {
	r := newRig(t)
	r.stream(jetstream.StreamConfig{Name: "LAST", Subjects: []string{"last"}, MaxMsgsPerSubject: 1})
	r.publish("a1")
	for subject, want := range map[string]string{
		"nowhere": "no stream stores it", "last": "MaxMsgsPerSubject 1", "work.dead": "feeds this same consumer", "dead.*": "without wildcards",
	} {
		s := through(natsretry.Consume(r.js, source(false)), refuse, settings{})
		require.ErrorContains(t, drain(r, s.DeadLetters(natsretry.DeadLetters(r.js, subject))).ended(), want)
	}
	require.ErrorIs(t, drain(r, through(natsretry.Consume(r.js, source(false)), refuse, settings{})).ended(), errRefused)
	r.consume(succeed, source(false), settings{}).awaitCalls(1)

	write := natsretry.DeadLetters(r.js, "dead")
	require.ErrorContains(t, write(t.Context(), pipeline.Failure{Item: "x"}), "not made from a message")
	require.ErrorContains(t, write(t.Context(), pipeline.Failure{Origins: []any{7}}), "made from a int")
	require.ErrorContains(t, natsretry.DeadLetters(nil, "dead")(t.Context(), pipeline.Failure{}), "js is nil")
}

func TestABadSourceIsRefusedByName(t *testing.T) {
	r := newRig(t)
	r.consumer(jetstream.ConsumerConfig{AckWait: time.Hour})
	for want, change := range map[string]func(*natsretry.SourceConfig){
		"Stream is empty":                          func(c *natsretry.SourceConfig) { c.Stream = "" },
		"MaxBytes is -1":                           func(c *natsretry.SourceConfig) { c.MaxBytes = -1 },
		"MaxDeliveries is -1":                      func(c *natsretry.SourceConfig) { c.MaxDeliveries = -1 },
		": MaxPending is -1":                       func(c *natsretry.SourceConfig) { c.MaxPending = -1 },
		"Key is set, and Exclusive is not":         func(c *natsretry.SourceConfig) { c.Key = keyOf },
		"Exclusive is set, but its PriorityPolicy": func(c *natsretry.SourceConfig) { c.Exclusive = true },
		"SourceConfig.AckWait is 1s":               func(c *natsretry.SourceConfig) { c.AckWait = time.Second },
	} {
		c := source(false)
		change(&c)
		require.ErrorContains(t, drain(r, natsretry.Consume(r.js, c)).ended(), want)
	}
	require.ErrorContains(t, natsretry.Consume(nil, source(false)).Drain(t.Context()), "js is nil")
}

func TestAPipelinesStopKeepsGraceAndHandsBackTheRest(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig, from natsretry.SourceConfig) {
		r.publish(numbered("a", 400)...)
		release := make(chan struct{})
		first := r.consume(func(ctx context.Context, _ jetstream.Msg) error {
			<-release
			return ctx.Err()
		}, from, settings{Grace: time.Hour})
		first.awaitCalls(1)
		first.cancel()
		second := r.consume(succeed, from, settings{})
		if from.Exclusive {
			time.Sleep(500 * time.Millisecond)
			require.Empty(t, second.called())
		} else {
			second.awaitCalls(399)
		}
		close(release)
		first.stop()
		r.drained()
		require.Equal(t, []string{"a1"}, first.called())
		require.ElementsMatch(t, numbered("a", 400)[1:], second.called())
	})
}

func TestUntilFinishesWhatWasTaken(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig, from natsretry.SourceConfig) {
		r.publish(numbered("a", 10)...)
		enough, gate := make(chan struct{}), new(stage.Gate)
		gate.Pause()
		var taken, landed landings
		s := pipeline.Filter(natsretry.Consume(r.js, from).Until(enough), func(m jetstream.Msg) bool { return taken.take(t.Context(), m) == nil })
		w := drain(r, through(s, landed.take, settings{Gate: gate}))
		r.eventually("all are taken", func() bool { return len(taken.all()) == 10 })
		close(enough)
		time.Sleep(300 * time.Millisecond) // The source ends first.
		gate.Resume()
		require.NoError(t, w.ended())
		require.Equal(t, numbered("a", 10), landed.all())
		require.EqualValues(t, 10, r.drained().Delivered.Consumer)
	})
}

func TestASourceHoldsNoMoreThanMaxBytesAndOneMessage(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig, from natsretry.SourceConfig) {
		from.MaxBytes = 100_000
		r.publish(numbered("small", 300)...) // They must not make it guess the size of the rest.
		for range 30 {
			r.publishMsg(nil, pattern(30_000))
		}
		r.publishMsg(nil, pattern(500_000))
		release := make(chan struct{})
		w := r.consume(func(_ context.Context, m jetstream.Msg) error {
			if m.Subject() == "work.a" {
				<-release
			}
			return nil
		}, from, settings{Workers: 64})
		w.awaitCalls(303)
		time.Sleep(500 * time.Millisecond)
		held := r.await("workers", func(info *jetstream.ConsumerInfo) bool { return info.AckFloor.Stream == 300 }).NumAckPending
		close(release)
		require.LessOrEqual(t, held, 4)
		require.EqualValues(t, 331, r.drained().Delivered.Consumer)
	})
}

func TestADeletedConsumerStopsAPipelineThatIsFull(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig, from natsretry.SourceConfig) {
		from.AckWait = time.Second
		r.publish(numbered("a", 10)...)
		w := r.consume(fail, from, settings{MaxPending: 1, Policy: every(time.Hour)})
		w.awaitCalls(1)
		require.NoError(t, r.js.DeleteConsumer(t.Context(), "WORK", "workers"))
		require.ErrorContains(t, w.ended(), "it was deleted")
	})
}

func TestPipelinesShareAConsumer(t *testing.T) {
	r := newRig(t)
	r.publish(numbered("a", 1500)...)
	r.consume(hang, source(false), settings{}).awaitCalls(1)
	time.Sleep(300 * time.Millisecond)
	r.consume(succeed, source(false), settings{}).awaitCalls(500)
}

func TestSuspectsEnterAPipelineInGroupsThatDouble(t *testing.T) {
	r, from := newRig(t), source(false)
	r.consumer(jetstream.ConsumerConfig{AckWait: time.Hour})
	r.publish(numbered("a", 15)...)
	from.MaxDeliveries = 5
	consumer, err := r.js.Consumer(t.Context(), "WORK", "workers")
	require.NoError(t, err)
	batch, err := consumer.Fetch(15)
	require.NoError(t, err)
	var crashed []jetstream.Msg
	for m := range batch.Messages() {
		crashed = append(crashed, m)
	}
	for _, m := range crashed {
		require.NoError(t, m.Nak())
	}
	release := make(chan struct{})
	defer close(release)
	w := r.consume(func(context.Context, jetstream.Msg) error { <-release; return nil }, from, settings{Workers: 15})
	for size := 1; size <= 8; size *= 2 {
		w.awaitCalls(2*size - 1)
		time.Sleep(50 * time.Millisecond)
		require.Len(t, w.called(), 2*size-1)
		for range size {
			release <- struct{}{}
		}
	}
	r.drained()
}

func TestWithNoDeadLettersAPoisonMessageStopsThePipeline(t *testing.T) {
	r, from := newRig(t), source(false)
	r.consumer(jetstream.ConsumerConfig{AckWait: time.Hour})
	r.publish("a1")
	r.redeliver(2)
	from.MaxDeliveries = 2
	err := drain(r, natsretry.Consume(r.js, from)).ended()
	require.ErrorIs(t, err, natsretry.ErrMaxDeliveries)
	require.ErrorContains(t, err, "message 1 came 3 times")
	require.Zero(t, r.unacknowledged(1).AckFloor.Stream)
}

func TestGracefulStopsOfAPipelineDoNotCountAsCrashes(t *testing.T) {
	r, from := newRig(t), source(false)
	r.quickStops(false)
	r.publish("a1")
	from.MaxDeliveries = 2
	for range 5 {
		w := r.consume(hang, from, settings{})
		w.awaitCalls(1)
		w.stop()
	}
	require.Empty(t, r.dead())
}

func TestOneSourceValueRunsTwiceAtOnceAndAgainAfterwards(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig, from natsretry.SourceConfig) {
		var landed landings
		s := pipeline.Filter(natsretry.Consume(r.js, from), func(m jetstream.Msg) bool { return landed.take(t.Context(), m) == nil })
		publish := func(key string) {
			r.publish(numbered(key, 50)...)
			r.drained()
		}
		first := drain(r, s)
		publish("a")
		second := drain(r, s)
		publish("b")
		second.stop()
		publish("c")
		first.stop()
		drain(r, s)
		publish("d")
		require.ElementsMatch(t, interleaved(50, "a", "b", "c", "d"), landed.all())
	})
}
