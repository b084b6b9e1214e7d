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
		require.Len(t, f.held.all(), i)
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
		o := &newFeeder(t.Context(), newSession(t.Context(), &source{SourceConfig: SourceConfig{MaxPending: 6, MaxBytes: 100}})).order
		oldest := &delivery{key: "a", size: 1}
		o.add(t.Context(), oldest)
		for range 3 {
			d := &delivery{key: "a", size: 1}
			require.Zero(t, timeToAdd(t, o, d))
			require.Empty(t, o.finish(d, nil))
		}
		require.Zero(t, timeToAdd(t, o, &delivery{key: "b", size: 1}))
		require.Equal(t, time.Second, timeToAdd(t, o, &delivery{key: "a", size: 1}))
		time.AfterFunc(time.Millisecond, func() { o.finish(oldest, nil) })
		require.Equal(t, time.Millisecond, timeToAdd(t, o, &delivery{key: "a", size: 1}))
	})
}

func TestTheRoomOfACrowdedKeyLastsForMinutesWithTheLargestMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := &newFeeder(t.Context(), newSession(t.Context(), &source{SourceConfig: SourceConfig{MaxPending: 10_000, MaxBytes: defaultMaxBytes}})).order
		var total time.Duration
		for range 64 {
			total += timeToAdd(t, o, &delivery{key: "a", size: 1 << 20})
		}
		require.Greater(t, total, 4*time.Minute)
	})
}

func timeToAdd(t *testing.T, o *ackOrder, d *delivery) time.Duration {
	start := time.Now()
	o.add(t.Context(), d)
	return time.Since(start)
}
