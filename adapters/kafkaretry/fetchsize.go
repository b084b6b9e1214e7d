package kafkaretry

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// firstExpansion is assumed for the first fetch, when nothing is known of the records.
	firstExpansion = 128
	// batchHeaderSize is what a record batch takes on the wire beside its records.
	batchHeaderSize = 61
)

// errPollFull makes the client keep the batches that it has read, and fetch the others again.
var errPollFull = errors.New("this poll has no room for another batch")

// fetchSizer limits the memory of a poll. Kafka limits a response by its compressed
// size, so with a fixed limit, records that compress well or are tiny would take many
// times the memory. As a client hook, it sizes each fetch by the batches seen so far.
// As the client's decompressor, it cuts a poll short when that guess was far too high.
type fetchSizer struct {
	target       int // the memory that one response from each broker should take together
	decompressor kgo.Decompressor
	full         atomic.Bool // no batch is decompressed until the next poll

	mu                          sync.Mutex
	client                      *kgo.Client
	maxBytes, maxPartitionBytes int32         // the user's options, which stay upper limits
	responses                   map[int32]int // the memory of each broker's latest response, so far
	expansion                   float64       // the highest recent ratio of memory to bytes fetched
}

// start must be called before the client fetches. decompressor is that of the user's options.
func (s *fetchSizer) start(client *kgo.Client, decompressor kgo.Decompressor) {
	// Only a client can make a default decompressor that obeys MaxDecompressBatchBytes.
	maxBatch := kgo.MaxDecompressBatchBytes(option[int](client, kgo.MaxDecompressBatchBytes))
	probe, _ := readOptions(kgo.WithDecompressor(decompressor), maxBatch) // A client has accepted both.

	s.mu.Lock()
	defer s.mu.Unlock()
	s.client, s.decompressor = client, option[kgo.Decompressor](probe, kgo.WithDecompressor)
	s.maxBytes, s.maxPartitionBytes = option[int32](client, kgo.FetchMaxBytes), option[int32](client, kgo.FetchMaxPartitionBytes)
	s.resize(int32(s.target / firstExpansion))
}

// Decompress implements kgo.Decompressor.
func (s *fetchSizer) Decompress(batch []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if s.full.Load() {
		return nil, errPollFull
	}
	return s.decompressor.Decompress(batch, codec)
}

// OnBrokerWrite implements kgo.HookBrokerWrite.
func (s *fetchSizer) OnBrokerWrite(broker kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if kmsg.Key(key) == kmsg.Fetch {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.responses[broker.NodeID] = 0
	}
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (s *fetchSizer) OnFetchBatchRead(broker kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	const decay = 0.999        // for each batch, so that a mix of topics goes by the worst
	if batch.NumRecords == 0 { // It was refused, or read before.
		return
	}
	memory := batch.UncompressedBytes + batch.NumRecords*recordOverhead
	s.mu.Lock()
	defer s.mu.Unlock()
	earlier := s.responses[broker.NodeID]
	s.responses[broker.NodeID] += memory
	share := s.target / len(s.responses)
	// One large batch does not count. The client waits before it fetches a refused batch
	// again, so if refusals were usual, the quicker brokers could starve the others.
	if earlier > 0 && earlier+memory > 2*share {
		s.full.Store(true)
	}
	s.expansion = max(float64(memory)/float64(batch.CompressedBytes+batchHeaderSize), s.expansion*decay, 1)
	s.resize(int32(float64(share) / s.expansion))
}

// resize sets the limit of a response. A broker still sends a larger batch, alone.
func (s *fetchSizer) resize(limit int32) {
	limit = min(max(limit, 1), s.maxBytes)
	s.client.UpdateFetchMaxBytes(limit, min(limit, s.maxPartitionBytes))
}
