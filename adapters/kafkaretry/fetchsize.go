package kafkaretry

import (
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// firstExpansion is assumed for the first fetch, when nothing is known of the records.
	firstExpansion = 512
	minFetchBytes  = 1 << 10
	// batchHeaderSize is what a record batch takes on the wire beside its records.
	batchHeaderSize = 61
)

// A fetchSizer is a client hook that keeps polls near pollTarget. Kafka limits a
// response by its compressed size, so with a fixed limit, records that compress
// well or are tiny would take many times the memory.
type fetchSizer struct {
	pollTarget int // the memory that one response from each broker should take together

	mu                          sync.Mutex
	client                      *kgo.Client
	maxBytes, maxPartitionBytes int32 // the user's options, which stay upper limits
	brokers                     map[int32]bool
	expansion                   float64 // memory for each byte fetched: the highest of the recent batches
}

// start must be called before the client fetches.
func (s *fetchSizer) start(client *kgo.Client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.client, s.brokers = client, map[int32]bool{}
	s.maxBytes, s.maxPartitionBytes = option[int32](client, kgo.FetchMaxBytes), option[int32](client, kgo.FetchMaxPartitionBytes)
	s.resize(int32(s.pollTarget / firstExpansion))
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (s *fetchSizer) OnFetchBatchRead(broker kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	const decay = 0.999 // for each batch
	memory := batch.UncompressedBytes + batch.NumRecords*recordOverhead
	s.mu.Lock()
	defer s.mu.Unlock()
	s.brokers[broker.NodeID] = true
	s.expansion = max(float64(memory)/float64(batch.CompressedBytes+batchHeaderSize), s.expansion*decay, 1)
	s.resize(int32(float64(s.pollTarget) / s.expansion / float64(len(s.brokers))))
}

// resize sets the limit of a response. A broker still sends a larger batch, alone.
func (s *fetchSizer) resize(bytes int32) {
	bytes = min(max(bytes, minFetchBytes), s.maxBytes)
	s.client.UpdateFetchMaxBytes(bytes, min(bytes, s.maxPartitionBytes))
}
