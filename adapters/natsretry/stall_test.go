package natsretry_test

import (
	"log"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

// logged is what the default logger has written in any test.
var logged landings

func init() { log.SetOutput(logWriter{}) }

type logWriter struct{}

func (logWriter) Write(line []byte) (int, error) {
	_ = logged.add(string(line))
	return os.Stderr.Write(line)
}

func (r *rig) awaitWarning(consumer, text string) {
	r.Helper()
	r.eventually("it has warned of "+text, func() bool {
		return slices.ContainsFunc(logged.all(), func(line string) bool {
			return strings.Contains(line, "consumer="+consumer) && strings.Contains(line, text)
		})
	})
}

func TestAFetchThatKeepsFailingIsLoggedWithItsCause(t *testing.T) {
	r := newRig(t)
	c := config(settings{})
	c.Consumer, c.AckWait = "crowded", 400*time.Millisecond
	consumer, err := r.js.CreateConsumer(t.Context(), "WORK", jetstream.ConsumerConfig{Durable: c.Consumer, AckWait: c.AckWait, MaxWaiting: 1})
	require.NoError(t, err)
	_, err = consumer.Fetch(1, jetstream.FetchMaxWait(time.Hour), jetstream.FetchHeartbeat(time.Minute))
	require.NoError(t, err)
	r.await(c.Consumer, func(info *jetstream.ConsumerInfo) bool { return info.NumWaiting == 1 })
	w := r.run(succeed, c)
	r.awaitWarning(c.Consumer, "Exceeded MaxWaiting")
	r.publish("a1", "a2")
	w.awaitCalls(1)
}

func TestATakeoverThatAnotherClientBlocksIsLogged(t *testing.T) {
	r := newRig(t)
	c := keyed(200*time.Millisecond, every(0))
	c.Consumer = "blocked"
	consumer, err := r.js.CreateConsumer(t.Context(), "WORK", jetstream.ConsumerConfig{
		Durable: c.Consumer, AckWait: c.AckWait,
		PriorityPolicy: jetstream.PriorityPolicyPinned, PriorityGroups: []string{"g"}, PinnedTTL: time.Second,
	})
	require.NoError(t, err)
	r.publish("a1")
	m, err := consumer.Next(jetstream.FetchPriorityGroup("g"))
	require.NoError(t, err)
	require.NoError(t, m.NakWithDelay(time.Hour))
	r.publish("a2")
	w := r.run(succeed, c)
	r.awaitWarning(c.Consumer, "another client has 1 unacknowledged")
	require.Empty(t, w.called())
}

func TestAFetchThatIsNotPermittedIsLogged(t *testing.T) {
	noFetch := &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{"$JS.API.CONSUMER.MSG.NEXT.>"}}}
	r := newRigWith(t, &server.Options{Users: []*server.User{{Username: "limited", Permissions: noFetch}}, NoAuthUser: "limited"},
		jetstream.MemoryStorage)
	c := config(settings{})
	c.Consumer, c.AckWait = "denied", time.Second
	_, err := r.js.CreateConsumer(t.Context(), "WORK",
		jetstream.ConsumerConfig{Durable: c.Consumer, AckWait: c.AckWait, MaxRequestExpires: 10 * time.Millisecond})
	require.NoError(t, err)
	w := r.run(succeed, c)
	r.awaitWarning(c.Consumer, "is a permission missing?")
	w.conn.Close() // Or the stop waits for the last fetch.
}
