package natsretry_test

import (
	"context"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

func TestAStoredMessageThatLooksLikeTheServersOwnIsHandledLikeAnyOther(t *testing.T) {
	t.Parallel()
	type stored struct {
		header, body string
		want         nats.Header
	}
	for name, messages := range map[string][]stored{
		"a pin": {
			{"NATS/1.0\r\nNats-Pin-Id: stale\r\n\r\n", "x", nats.Header{"Nats-Pin-Id": {"stale"}}},
			{"NATS/1.0\r\nNats-Pin-Id: a\r\nNats-Pin-Id: b\r\n\r\n", "", nats.Header{"Nats-Pin-Id": {"a", "b"}}},
		},
		"a status": {
			{"NATS/1.0\r\nStatus: shipped\r\n\r\n", "", nats.Header{"Status": {"shipped"}}},
			{"NATS/1.0\r\nStatus: 400\r\n\r\n", "", nats.Header{"Status": {"400"}}},
			{"NATS/1.0\r\nStatus: 100\r\n\r\n", "", nats.Header{"Status": {"100"}}},
			{"NATS/1.0\r\nStatus: 423\r\n\r\n", "", nats.Header{"Status": {"423"}}},
			{"NATS/1.0 503\r\n\r\n", "", nil}, // The server drops a status line.
			{"NATS/1.0\r\nStatus: 409\r\nDescription: Consumer Deleted\r\n\r\n", "", nats.Header{"Status": {"409"}, "Description": {"Consumer Deleted"}}},
			{"NATS/1.0\r\nStatus: 408\r\nNats-Pending-Messages: 9\r\n\r\n", "", nats.Header{"Status": {"408"}, "Nats-Pending-Messages": {"9"}}},
		},
		"a header that the client cannot read": {{"NATS/1.0\r\nno colon\r\n\r\n", "x", nil}},
	} {
		for mode, key := range map[string]func(jetstream.Msg) string{"shared": nil, "keyed": keyOf} {
			t.Run(name+", "+mode, func(t *testing.T) {
				r := newRig(t)
				seen := make(chan nats.Header, 1)
				w := r.run(func(_ context.Context, m jetstream.Msg) error {
					if m.Subject() == "work.b" {
						return nil
					}
					seen <- m.Headers()
					return errRefused
				}, config(settings{Key: key}))
				for _, m := range messages {
					r.publishRaw(m.header, m.body)
					r.drained()
					require.Equal(t, m.want, <-seen)
					r.await("workers", func(info *jetstream.ConsumerInfo) bool { return info.NumWaiting > 0 })
					r.publish("b1")
					r.drained()
				}
				w.stop()
				require.EqualValues(t, 2*len(messages), r.drained().Delivered.Consumer)
				require.Len(t, r.dead(), len(messages))
			})
		}
	}
}
