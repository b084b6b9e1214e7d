package kafkaretry

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestACopyOfARecordIsEqualAndSharesNoMemory(t *testing.T) {
	record := func(buffer []byte) *kgo.Record {
		return &kgo.Record{Topic: "orders", Offset: 7, Key: buffer[:1], Value: buffer[1:2], Headers: []kgo.RecordHeader{
			{Key: "full", Value: buffer[2:]}, {Key: "empty", Value: buffer[:0]}, {Key: "null"},
		}}
	}
	buffer := []byte("abc")
	original := record(buffer)
	copied := copyRecord(original)
	clear(buffer)
	clear(original.Headers)
	require.Equal(t, record([]byte("abc")), copied)
	require.Equal(t, &kgo.Record{}, copyRecord(&kgo.Record{}), "a tombstone stays one")
}
