package natsretry

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

func TestTheRecordOfStopsStaysSmallAndForgetsNoneThatMatters(t *testing.T) {
	info := &jetstream.ConsumerInfo{Config: jetstream.ConsumerConfig{Metadata: map[string]string{stopsKey: "damaged"}}}
	for seq := range uint64(1000) { // Message 1 is held through all these stops.
		info.Delivered.Stream = seq/2 + 1
		info.Config.Metadata[stopsKey] = withStop(info)
	}
	require.Len(t, gracefulStops(&info.Config), maxStopEntries)
	require.EqualValues(t, 1000, stopsSince(1, &info.Config))
	require.EqualValues(t, 2, stopsSince(500, &info.Config))
	require.Zero(t, stopsSince(501, &info.Config))

	info.AckFloor.Stream, info.Delivered.Stream = 500, 600
	require.Equal(t, `[{"up_to":600,"stops":1}]`, withStop(info))
}
