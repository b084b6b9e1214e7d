package kafkaretry

import (
	"bytes"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A fetchBuffer stands for the memory that the records of one poll share. A
// single record keeps all of it from the garbage collector.
type fetchBuffer struct {
	size    int
	records int // that still point into it
}

// newBuffer returns the buffer for a poll. If those in use, apart from the backlogs, are over their
// limit, it returns nil. The records must then be copied, or a few that wait could use up the memory.
func (m *member) newBuffer() *fetchBuffer {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.bufferSize-m.backlogSize > m.config.readAhead() {
		return nil
	}
	return &fetchBuffer{}
}

// useBuffer notes that size more bytes belong to b, and that more records point into it.
func (m *member) useBuffer(b *fetchBuffer, records, size int) {
	if b == nil {
		return
	}
	m.bufferSize -= b.sizeInUse()
	b.records, b.size = b.records+records, b.size+size
	m.bufferSize += b.sizeInUse()
}

func (b *fetchBuffer) sizeInUse() int {
	if b.records == 0 {
		return 0
	}
	return b.size
}

// releaseRecord lets go of the memory of e's record.
func (m *member) releaseRecord(e *entry) {
	e.record = nil
	m.useBuffer(e.buffer, -1, 0)
}

// copyRecord returns a record that shares no memory with a fetch.
func copyRecord(r *kgo.Record) *kgo.Record {
	c := *r
	c.Key, c.Value, c.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
	for i, h := range c.Headers {
		c.Headers[i] = kgo.RecordHeader{Key: strings.Clone(h.Key), Value: bytes.Clone(h.Value)}
	}
	return &c
}
