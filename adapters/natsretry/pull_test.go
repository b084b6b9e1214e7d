package natsretry_test

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

func TestADomainOrAnAPIPrefixIsUsedForEveryRequest(t *testing.T) {
	r := newRigWith(t, &server.Options{JetStreamDomain: "hub"}, jetstream.MemoryStorage)
	for i, open := range []func(*nats.Conn) (jetstream.JetStream, error){
		func(c *nats.Conn) (jetstream.JetStream, error) { return jetstream.NewWithDomain(c, "hub") },
		func(c *nats.Conn) (jetstream.JetStream, error) { return jetstream.NewWithAPIPrefix(c, "$JS.hub.API") },
		func(c *nats.Conn) (jetstream.JetStream, error) { return jetstream.NewWithAPIPrefix(c, "$JS.hub.API.") },
	} {
		network := r.wire()
		js, err := open(r.connect(network.url).Conn())
		require.NoError(t, err)
		r.publish("a1")
		w := r.runOn(js, succeed, config(settings{}))
		w.awaitCalls(1)
		w.stop()
		require.Contains(t, network.sent(), "PUB $JS.hub.API.CONSUMER.MSG.NEXT.WORK.workers ", i)
		require.NotContains(t, network.sent(), "$JS.API.", i)
	}
}

func TestLargeMessagesAfterSmallOnesDoNotFloodTheConnection(t *testing.T) {
	r := newRigWith(t, &server.Options{MaxPending: 12 << 20}, jetstream.MemoryStorage)
	r.publish(numbered("a", 500)...)
	large := make([]byte, 1<<20)
	for range 24 {
		r.publishMsg(nil, large)
	}
	w := r.run(succeed, config(settings{Workers: 100}))
	require.EqualValues(t, 524, r.drained().Delivered.Consumer)
	require.Zero(t, w.conn.Stats().Reconnects)
}

func TestAMessageOverTheConsumersMaxRequestMaxBytesIsFetched(t *testing.T) {
	r := newRig(t)
	r.consumer(jetstream.ConsumerConfig{AckWait: time.Hour, MaxRequestMaxBytes: 1000})
	r.publishMsg(nil, pattern(5000))
	r.run(succeed, config(settings{})).awaitCalls(1)
}

func TestAMessageAnswersTheServerAsTheClientsOwnDoes(t *testing.T) {
	r := newRig(t)
	answers, err := r.js.Conn().SubscribeSync("$JS.ACK.>")
	require.NoError(t, err)
	type msg = jetstream.Msg
	methods := []func(msg) error{
		msg.Ack, msg.Term, msg.InProgress,
		func(m msg) error { return m.DoubleAck(context.Background()) },
		func(m msg) error { return m.TermWithReason("why") },
		func(m msg) error { return m.NakWithDelay(time.Hour) },
		msg.Nak,
	}
	r.publish(numbered("a", len(methods))...)

	// observe calls each method twice on a message of its own.
	observe := func(all []msg) (seen []any) {
		for i, method := range methods {
			meta, err := all[i].Metadata()
			require.NoError(t, err)
			require.Contains(t, all[i].Reply(), meta.Consumer)
			meta.Consumer = ""
			require.NoError(t, method(all[i]))
			answer, err := answers.NextMsg(testTimeout)
			require.NoError(t, err)
			again := method(all[i])
			if again == nil {
				_, err = answers.NextMsg(testTimeout)
				require.NoError(t, err)
			}
			seen = append(seen, *meta, all[i].Subject(), all[i].Headers(), all[i].Data(), string(answer.Data), again)
		}
		return seen
	}

	consumer, err := r.js.CreateConsumer(t.Context(), "WORK", jetstream.ConsumerConfig{Durable: "plain", AckWait: time.Hour})
	require.NoError(t, err)
	batch, err := consumer.Fetch(len(methods))
	require.NoError(t, err)
	var theirs []msg
	for m := range batch.Messages() {
		theirs = append(theirs, m)
	}
	want := observe(theirs)

	arrived, ours := make(chan msg), make([]msg, len(methods))
	r.run(func(ctx context.Context, m msg) error {
		arrived <- m
		<-ctx.Done()
		return ctx.Err()
	}, config(settings{Workers: len(methods)}))
	for range methods {
		m := <-arrived
		ours[m.Data()[1]-'1'] = m
	}
	require.Equal(t, want, observe(ours))
}

// A replicated consumer closes such a fetch first, and sends its messages afterwards.
func TestAFetchThatEndsAtItsBytesLosesNoMessageOfAReplicatedConsumer(t *testing.T) {
	r, _ := newCluster(t)
	r.consumer(jetstream.ConsumerConfig{AckWait: time.Hour, MaxRequestMaxBytes: 1000})
	r.publish(numbered("a", 300)...)
	r.run(succeed, config(settings{Workers: 64}))
	require.EqualValues(t, 300, r.drained().Delivered.Consumer)
}

func TestAMessageThatASlowServerSendsLateDoesNotWaitForAckWait(t *testing.T) {
	r := newRig(t)
	network := r.wire()
	r.consumer(jetstream.ConsumerConfig{AckWait: time.Hour})
	r.publish("a1")
	w := r.runOn(r.connect(network.url), func(_ context.Context, m jetstream.Msg) error {
		if string(m.Data()) == "a1" {
			network.stall.Lock()
			time.AfterFunc(2*time.Second, network.stall.Unlock)
			r.publish("a2")
		}
		return nil
	}, config(settings{Workers: 8}))
	w.awaitCalls(2)
}

func TestFetchesGrowThoughTheServerIsFarAway(t *testing.T) {
	r := newRig(t)
	network := r.wire()
	network.slowDown(150 * time.Millisecond)
	r.consumer(jetstream.ConsumerConfig{AckWait: time.Hour})
	r.publish(numbered("a", 1000)...)
	r.runOn(r.connect(network.url), succeed, config(settings{})).awaitCalls(1000)
	require.Less(t, network.fetches(), 30)
}
