package natsretry_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/natsretry"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestAnExclusiveSourceThatIsFullKeepsItsPin(t *testing.T) {
	r := newRig(t)
	r.consumer(jetstream.ConsumerConfig{
		AckWait: time.Hour, PriorityPolicy: jetstream.PriorityPolicyPinned, PriorityGroups: []string{"g"}, PinnedTTL: 2 * time.Second,
	})
	from, release := source(true), make(chan struct{})
	from.MaxBytes = 1
	r.publish(numbered("a", 5)...)
	first := r.consume(func(context.Context, jetstream.Msg) error { <-release; return nil }, from, settings{})
	first.awaitCalls(1)
	second := r.consume(succeed, from, settings{})
	time.Sleep(3 * time.Second)
	close(release)
	require.EqualValues(t, 5, r.drained().Delivered.Consumer)
	require.Empty(t, second.called())
}

func TestASuccessorTakesFewNewMessagesWhileItWaits(t *testing.T) {
	r := newRig(t)
	from := source(true)
	from.AckWait = 3 * time.Second
	r.publish("a1")
	first := r.consume(fail, from, settings{Policy: every(time.Hour)})
	first.awaitCalls(1)
	first.conn.Close()
	r.unpin()
	r.publish(numbered("a", 1000)[1:]...)

	from.MaxBytes = 1
	second := r.consume(fail, from, settings{Policy: every(time.Hour)})
	second.awaitCalls(1)
	require.Equal(t, "a1", second.called()[0])
	require.Less(t, r.await("workers", func(*jetstream.ConsumerInfo) bool { return true }).NumAckPending, 20)
}

func TestAFinishedMessageComesAgainIfAnEarlierOneOfItsKeyDoes(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		key   func(jetstream.Msg) string
		again []string
	}{
		"the subject": {nil, []string{"a1", "a2"}},
		"one key":     {func(jetstream.Msg) string { return "all" }, []string{"a1", "a2", "b2"}},
		"no key":      {func(jetstream.Msg) string { return "" }, []string{"a1"}},
	} {
		t.Run(name, func(t *testing.T) {
			r, from := newRig(t), source(true)
			from.Key = tc.key
			r.publish("b1", "a1", "a2", "b2")
			first := r.consume(failOnly("a1"), from, settings{Policy: every(time.Hour), Grace: time.Hour})
			first.awaitCalls(4)
			first.stop()
			second := r.consume(succeed, from, settings{})
			r.drained()
			require.Equal(t, tc.again, second.called())
		})
	}
}

func TestAMessageForWhichKeyPanicsIsADeadLetter(t *testing.T) {
	r, from := newRig(t), source(true)
	r.publish("a1", "bad1", "a2")
	from.Key = func(m jetstream.Msg) string {
		if m.Subject() == "work.bad" {
			panic("in Key")
		}
		return m.Subject()
	}
	w := r.consume(succeed, from, settings{})
	r.drained()
	require.Equal(t, []string{"a1", "a2"}, w.called())
	require.Contains(t, r.dead()[0].Header.Get(natsretry.HeaderError), "in Key")
}

func TestWithNoDeadLettersAPanicInKeyStopsThePipelineAndHandsBack(t *testing.T) {
	r, from := newRig(t), source(true)
	r.publish(numbered("a", 5)...)
	from.Key = func(jetstream.Msg) string { panic("in Key") }
	require.ErrorContains(t, drain(r, natsretry.Consume(r.js, from)).ended(), "in Key")
	second := r.consume(succeed, source(true), settings{})
	r.drained()
	require.Equal(t, numbered("a", 5), second.called())
}

func TestAPipelineThatIsCutOffDropsItsMessagesBeforeAnotherStartsAndLaterServesAgain(t *testing.T) {
	r, from := newRig(t), source(true)
	from.AckWait = 4 * time.Second
	network := r.wire()
	var landed landings
	r.publish("a1", "a2")
	first := r.consumeOn(r.connect(network.url), func(ctx context.Context, m jetstream.Msg) error {
		if m.Subject() == "work.a" {
			<-ctx.Done()
			return errors.Join(landed.add("the first call ends"), ctx.Err())
		}
		return nil
	}, from, settings{Key: keyOf, Grace: time.Hour})
	first.awaitCalls(1)
	network.connectTo("")
	second := r.consume(landed.take, from, settings{Key: keyOf})
	r.drained()
	second.stop()
	require.Equal(t, []string{"the first call ends", "a1", "a2"}, landed.all())

	network.connectTo(r.server.Addr().String())
	r.publish("b1")
	r.eventually("it is back", func() bool { return slices.Contains(first.called(), "b1") })
	require.Empty(t, r.dead())
}

func TestOldDataNeverLandsLastHoweverManyFinishedMessagesWait(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]func(*natsretry.SourceConfig){
		"MaxPending":         func(c *natsretry.SourceConfig) { c.MaxPending = 10 },
		"MaxPending and Key": func(c *natsretry.SourceConfig) { c.MaxPending, c.Key = 10, keyOf },
		"MaxBytes":           func(c *natsretry.SourceConfig) { c.MaxBytes = 1000 },
	} {
		t.Run(name, func(t *testing.T) {
			r, from := newRig(t), source(true)
			limit(&from)
			r.publish(numbered("a", 40)...)
			first := r.consume(failOnly("a1"), from, settings{Policy: every(time.Hour), Grace: time.Hour})
			first.awaitCalls(8) // That is over half the room.
			first.stop()
			second := r.consume(succeed, from, settings{})
			r.drained()
			require.Equal(t, numbered("a", 40), second.called())
		})
	}
}

func TestABadMessageDoesNotStallTheRestOfItsSubject(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct{ maxBytes, inStage, messages, size int }{
		"MaxPending": {messages: 11_000}, "MaxBytes": {maxBytes: 1 << 20, inStage: 16, messages: 300, size: 5000},
		"all the room enters at once": {maxBytes: 1 << 20, messages: 80, size: 16 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			r, from := newRig(t), source(true)
			from.MaxBytes = tc.maxBytes
			r.publish("a1")
			r.publish(slices.Repeat([]string{"a2" + strings.Repeat("0", tc.size)}, tc.messages)...)
			r.consume(func(_ context.Context, m jetstream.Msg) error {
				if string(m.Data()) == "a1" {
					return strategy.Unavailable(errDown) // The breaker holds it for an hour, unless others succeed.
				}
				return nil
			}, from, settings{MaxPending: tc.inStage, Policy: stage.Policy{Backoff: strategy.Fixed(time.Second)}})
			require.EqualValues(t, 1+tc.messages, r.drained().Delivered.Consumer)
			require.Equal(t, 1, r.deadCount())
		})
	}
}

func TestAnExclusiveSourceRepeatsAnAcknowledgementThatWasLost(t *testing.T) {
	r := newRig(t)
	network := r.wire()
	r.publish("a1")
	r.consumeOn(r.connect(network.url), func(context.Context, jetstream.Msg) error {
		network.mute()
		return nil
	}, source(true), settings{}).awaitCalls(1)
	r.eventually("it has acknowledged", func() bool { return strings.Contains(network.sent(), "+ACK") })
	r.unacknowledged(1)
	network.connectTo(r.server.Addr().String())
	require.EqualValues(t, 1, r.drained().Delivered.Consumer)
}

func TestAPipelineThatIsCutOffDuringItsGraceEndsItsCallsBeforeAnotherStarts(t *testing.T) {
	r, from := newRig(t), source(true)
	from.AckWait = 4 * time.Second
	network := r.wire()
	var landed landings
	r.publish("a1")
	first := r.consumeOn(r.connect(network.url), func(ctx context.Context, m jetstream.Msg) error {
		return errors.Join(hang(ctx, m), landed.add("the first call ends"))
	}, from, settings{Grace: time.Hour})
	first.awaitCalls(1)
	first.cancel()
	network.connectTo("")
	r.consume(landed.take, from, settings{})
	r.drained()
	require.Equal(t, []string{"the first call ends", "a1"}, landed.all())
}

func TestAPipelineThatLostItsLeaseTakesNothingUntilItsLastCallHasEnded(t *testing.T) {
	r, from := newRig(t), source(true)
	from.AckWait = time.Second
	network := r.wire()
	cancelled, release := make(chan struct{}), make(chan struct{})
	var once sync.Once
	r.publish("a1")
	w := r.consumeOn(r.connect(network.url), func(ctx context.Context, _ jetstream.Msg) error {
		once.Do(func() {
			network.connectTo("")
			<-ctx.Done()
			close(cancelled)
			<-release
		})
		return ctx.Err()
	}, from, settings{Workers: 2})
	<-cancelled
	time.Sleep(from.AckWait) // Now the server would deliver it again.
	network.connectTo(r.server.Addr().String())
	time.Sleep(2 * time.Second)
	calls := w.called()
	close(release)
	require.Len(t, calls, 1)
	r.drained()
}

func TestAMessageThatALaterStepReturnsComesAgainInOrder(t *testing.T) {
	r, from := newRig(t), source(true)
	from.MaxBytes = 1000
	r.publish("a1", "a2")
	r.publishMsg(nil, pattern(from.MaxBytes)) // It fills the source, and waits for a1.
	own, drop := context.WithCancel(t.Context())
	var landed landings
	s := natsretry.Consume(r.js, from).Ack(pipeline.Acks[jetstream.Msg]{
		Done: func(context.Context, []jetstream.Msg) error { return nil },
		Context: func(m jetstream.Msg) context.Context {
			if string(m.Data()) == "a1" && own.Err() == nil {
				return own
			}
			return context.Background()
		},
	})
	drain(r, through(s, func(ctx context.Context, m jetstream.Msg) error {
		if string(m.Data()) == "a1" && own.Err() == nil {
			return errDown
		}
		if len(m.Data()) == from.MaxBytes {
			return nil
		}
		return landed.take(ctx, m)
	}, settings{Policy: every(time.Hour)}))
	r.unacknowledged(3)
	r.eventually("a2 has landed", func() bool { return len(landed.all()) == 1 })
	drop()
	r.drained()
	require.Equal(t, []string{"a2", "a1", "a2"}, landed.all())
}
