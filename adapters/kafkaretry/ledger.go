package kafkaretry

import (
	"github.com/twmb/franz-go/pkg/kgo"
)

// A ledger knows which of a partition's offsets may be committed. It keeps the
// unfinished records only, so its memory does not grow behind a stuck one.
type ledger struct {
	// first and last are the ends of the list of entries that hold the commit
	// back, in the order in which they were read.
	first, last *entry
	position    int64 // the offset after the last one read; negative if that is not known yet
	epoch       int32 // the leader epoch of the last record read, or of the commit that it started from

	// inherited is the part of the previous owner's progress that lies past position.
	inherited progress
	// repeatedKeys has the latest record of each key that has come again, while
	// inherited has ranges left. A commit lists these as unfinished. Otherwise a
	// second restart would skip the later records of such a key, and its old
	// data would have landed last.
	repeatedKeys map[string]*entry
}

// ledgerLinks is the ledger's part of an entry.
type ledgerLinks struct {
	previous, next *entry
	offset         int64
	epoch          int32
	// references is 1 until the record is finished, plus 1 while it is in repeatedKeys.
	// The entry is in the list while this is above 0.
	references int8
	truncated  bool // the broker has lost this record, so commits ignore it
}

// read moves the ledger past r, and reports whether r must be delivered. If so,
// the caller must add it before the next read.
func (l *ledger) read(r *kgo.Record) bool {
	if r.Offset < l.position {
		l.truncate(r.Offset)
	}
	skip := len(l.inherited.finished) > 0 && l.finishedEarlier(r)
	l.position, l.epoch = r.Offset+1, r.LeaderEpoch
	l.dropPassedRanges()
	return !skip && !r.Attrs.IsControl()
}

// finishedEarlier reports whether the previous owner finished r, and every
// record before it with its key.
func (l *ledger) finishedEarlier(r *kgo.Record) bool {
	next := l.inherited.finished[0]
	// If an unfinished record is gone, as after compaction, its key is not known.
	unfinishedIsGone := r.Offset > l.position && (l.position < next.start || r.Offset > next.end)
	if unfinishedIsGone || r.LeaderEpoch > l.inherited.epoch {
		l.forgetInherited()
		return false
	}
	return next.start <= r.Offset && r.Offset < next.end && l.repeatedKeys[string(r.Key)] == nil
}

func (l *ledger) dropPassedRanges() {
	for len(l.inherited.finished) > 0 && l.inherited.finished[0].end <= l.position {
		l.inherited.finished = l.inherited.finished[1:]
		if len(l.inherited.finished) == 0 {
			l.forgetInherited()
		}
	}
}

func (l *ledger) forgetInherited() {
	for _, e := range l.repeatedKeys {
		l.release(e)
	}
	l.inherited, l.repeatedKeys = progress{}, nil
}

// truncate handles a log that the broker has cut back to offset. The offsets
// from there on will name other records.
func (l *ledger) truncate(offset int64) {
	l.forgetInherited()
	for e := l.first; e != nil; e = e.next {
		e.truncated = e.truncated || e.offset >= offset
	}
}

// rewind forgets e and the entries after it, so that they can be read again.
func (l *ledger) rewind(e *entry) {
	l.forgetInherited()
	l.position, l.epoch = e.offset, e.epoch
	for e.references > 0 {
		l.release(l.last)
	}
}

// add makes e the entry of r, which is unfinished until e is released.
func (l *ledger) add(e *entry, r *kgo.Record) {
	e.ledgerLinks = ledgerLinks{previous: l.last, offset: r.Offset, epoch: r.LeaderEpoch, references: 1}
	if l.last == nil {
		l.first = e
	} else {
		l.last.next = e
	}
	l.last = e

	if len(l.inherited.finished) == 0 || len(r.Key) == 0 {
		return
	}
	if earlier := l.repeatedKeys[string(r.Key)]; earlier != nil {
		l.release(earlier)
	}
	if l.repeatedKeys == nil {
		l.repeatedKeys = map[string]*entry{}
	}
	l.repeatedKeys[string(r.Key)] = e
	e.references++
}

func (l *ledger) release(e *entry) {
	e.references--
	if e.references > 0 {
		return
	}
	if e.previous == nil {
		l.first = e.next
	} else {
		e.previous.next = e.next
	}
	if e.next == nil {
		l.last = e.previous
	} else {
		e.next.previous = e.previous
	}
	e.previous, e.next = nil, nil
}

// unfinished yields the entries that hold the commit back, by ascending offset.
func (l *ledger) unfinished(yield func(*entry) bool) {
	for e := l.first; e != nil; e = e.next {
		if !e.truncated && !yield(e) {
			return
		}
	}
}

// commitOffset returns where a restart must begin.
func (l *ledger) commitOffset() kgo.EpochOffset {
	for e := range l.unfinished {
		return kgo.EpochOffset{Epoch: e.epoch, Offset: e.offset}
	}
	return kgo.EpochOffset{Epoch: l.epoch, Offset: l.position}
}

// finishedRanges returns what a restart need not deliver, from commitOffset on.
// That includes the offsets that have no record.
func (l *ledger) finishedRanges() (ranges []offsetRange) {
	start := l.commitOffset().Offset
	for e := range l.unfinished {
		ranges, start = offsetRange{start, e.offset}.appendTo(ranges), e.offset+1
	}
	latest, ahead := offsetRange{start, l.position}, l.inherited.finished
	if len(ahead) > 0 && ahead[0].start <= l.position {
		latest.end, ahead = ahead[0].end, ahead[1:]
	}
	return append(latest.appendTo(ranges), ahead...)
}

// appendTo appends r, unless it is empty.
func (r offsetRange) appendTo(ranges []offsetRange) []offsetRange {
	if r.start >= r.end {
		return ranges
	}
	return append(ranges, r)
}

// metadata returns the metadata for a commit of commitOffset.
func (l *ledger) metadata(group string, of topicPartition, limit int) string {
	epoch := l.epoch
	if len(l.inherited.finished) > 0 {
		epoch = l.inherited.epoch
	}
	return encodeMetadata(commitID{group, of, l.commitOffset().Offset}, epoch, l.finishedRanges(), limit)
}
