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

func TestACrowdedKeyTakesOneMessageASecondUntilItsOldestFinishes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := &newFeeder(t.Context(), newSession(t.Context(), &source{SourceConfig: SourceConfig{MaxPending: 4, MaxBytes: 1}})).order
		timeToAdd := func(d *delivery) time.Duration {
			start := time.Now()
			o.add(t.Context(), d)
			return time.Since(start)
		}
		oldest := &delivery{key: "a"}
		o.add(t.Context(), oldest)
		for range 3 {
			d := &delivery{key: "a"}
			require.Zero(t, timeToAdd(d))
			require.Empty(t, o.finish(d, nil))
		}
		require.Zero(t, timeToAdd(&delivery{key: "b"}))
		require.Equal(t, time.Second, timeToAdd(&delivery{key: "a"}))
		time.AfterFunc(time.Millisecond, func() { o.finish(oldest, nil) })
		require.Equal(t, time.Millisecond, timeToAdd(&delivery{key: "a"}))
	})
}
