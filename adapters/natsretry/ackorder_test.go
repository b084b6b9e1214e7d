package natsretry

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/natsretry/internal/local"
)

func TestNoAcknowledgementFollowsOneThatWasNotConfirmed(t *testing.T) {
	t.Parallel()
	s, err := local.Start(&server.Options{StoreDir: t.TempDir()})
	require.NoError(t, err)
	defer local.Stop(s)
	conn, err := nats.Connect(s.ClientURL(), nats.Timeout(time.Minute))
	require.NoError(t, err)
	defer conn.Close()
	_, err = conn.Subscribe("confirms", func(m *nats.Msg) { _ = m.Respond(nil) }) // A failure shows below.
	require.NoError(t, err)

	f := newFeeder(t.Context(), newSession(t.Context(), &source{conn: conn, SourceConfig: SourceConfig{Exclusive: true}}))
	stopped, stop := context.WithCancel(t.Context())
	stop() // So each gets one try.
	for i, reply := range []string{"confirms", "silent", "confirms"} {
		d := &delivery{msg: &nats.Msg{Reply: reply}, session: f.session, feeder: f}
		d.meta.Sequence.Stream = uint64(i)
		f.held.add(d)
		f.users.Add(1)
		require.NoError(t, acknowledge(stopped, []jetstream.Msg{d}))
		require.Equal(t, i, f.held.len())
	}
}

func TestARequestIsTriedUntilItsContextHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		require.Error(t, new(source).retryRequest(ctx, "a test", func(context.Context) error { return nats.ErrNoResponders }))
		require.Error(t, ctx.Err())
	})
}
