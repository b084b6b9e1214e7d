package kafkaretry

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// An entry is what a member knows of a record that it has read. Users may alter
// a record, as producing it again does, so nothing is read from it after delivery.
//
// The entry is also the record's Context, which leads from one to the other at
// no cost. That context never ends.
type entry struct {
	ledgerLinks
	record          *kgo.Record // nil once the pipeline is through with it
	partition       *partition
	buffer          *fetchBuffer // nil if the record is a copy
	size            int
	poison          bool
	context.Context // what a client hook gave the record, or noValues
}

var noValues = context.Background()

// newEntries returns an entry for each record, and the memory that they take. Copies share no memory.
func newEntries(records []*kgo.Record, mustCopy bool) (entries []*entry, size int) {
	entries = make([]*entry, len(records))
	shared := make([]entry, len(records))
	for i, r := range records {
		e := &shared[i]
		if mustCopy {
			e, r = &entry{}, copyRecord(r)
		}
		e.record, e.size, e.Context = r, recordSize(r), r.Context
		if e.Context == nil {
			e.Context = noValues
		}
		r.Context, entries[i] = e, e
		size += e.size + recordOverhead
	}
	return entries, size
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

type entryKey struct{}

func (e *entry) Value(key any) any {
	if key == (entryKey{}) {
		return e
	}
	return e.Context.Value(key)
}

// entryOf returns nil if r did not come from Consume, or its Context was replaced.
func entryOf(r *kgo.Record) *entry {
	e, direct := r.Context.(*entry)
	if !direct && r.Context != nil {
		e, _ = r.Context.Value(entryKey{}).(*entry)
	}
	return e
}

// callContext ends when the record's partition is taken away, and has the values
// that a client hook gave the record, such as a trace's span.
func (e *entry) callContext() context.Context {
	if e.Context == noValues {
		return e.partition.ctx
	}
	return withValues{e.partition.ctx, e.Context}
}

type withValues struct {
	context.Context
	values context.Context
}

func (c withValues) Value(key any) any {
	if value := context.WithoutCancel(c.values).Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}

// recordOverhead is about what a record and its entry take beside their data.
const recordOverhead = 256

// recordSize is what a record counts towards MaxBytes.
func recordSize(r *kgo.Record) int {
	size := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Key) + len(h.Value)
	}
	return size
}
