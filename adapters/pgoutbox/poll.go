package pgoutbox

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/internal/store"
)

// polling is how a session finds the rows that are ready: those of a new shard by a list
// of its queues, and later ones by the transactions that have ended between two snapshots.
// A mark on the IDs would miss those that commit out of order.
type polling struct {
	pollWanted        atomic.Bool
	pollTimer         *time.Timer
	polled            bool  // in this step
	polledAt, nextDue int64 // nextDue is 0 if no row is known to wait
	activeAt          time.Time
	snapshot          *string  // nil before the first poll
	boot              int64    // the server's start; transaction IDs can be used again after a crash
	dueAfter          position // the rows that were due by here have been found

	toList   shardSet   // their queues are yet to be listed
	unlisted []position // where to go on, for those of which that has begun

	freedKeys    [][]byte // they may have a new first row
	replacedKeys [][]byte // under Dedupe, they have a newer one
}

// The kinds of row that the function poll returns.
const (
	kindSnapshot = iota
	kindQueue
	kindMoreDue
	kindReplacedKey
	kindRetryNow
	kindCanceled
	kindFreedKey
	kindNextDue
)

func (s *session) pollNow() {
	s.pollWanted.Store(true)
	s.Wake()
}

func (s *session) poll(ctx context.Context) error {
	if s.polled = s.pollWanted.Swap(false) || s.snapshot == nil || (s.nextDue != 0 && s.nextDue <= s.now); !s.polled {
		return nil
	}
	s.polledAt, s.nextDue = s.now, 0
	if s.snapshot == nil {
		s.dueAfter = position{due: s.now, id: math.MaxInt64}
	}
	var kind int
	var p position
	var text, snapshot string
	var name []byte
	var queues []position
	dueAfter := position{due: s.now, id: math.MaxInt64}
	args := []any{s.snapshot, s.active().list(), s.now, s.dueAfter.due, s.dueAfter.id, s.Dedupe}
	err := s.each(ctx, "poll", args, []any{&kind, &p.shard, &name, &p.priority, &p.due, &p.id, &text}, func() {
		switch p.group = string(name); kind {
		case kindSnapshot:
			if s.snapshot != nil && p.due != s.boot {
				s.toList = s.owned
			}
			snapshot, s.boot = text, p.due
		case kindQueue:
			queues = append(queues, p)
		case kindMoreDue:
			dueAfter = p
			s.pollNow()
		case kindReplacedKey:
			s.replacedKeys = append(s.replacedKeys, name)
		case kindRetryNow:
			s.scheduler.RetryNow(uint64(p.id))
		case kindCanceled:
			s.scheduler.Canceled(uint64(p.id))
		case kindNextDue:
			s.expect(p.due)
		case kindFreedKey:
			s.freedKeys = append(s.freedKeys, name)
		}
	})
	if err != nil {
		s.pollWanted.Store(true)
		return err
	}
	s.snapshot, s.dueAfter = &snapshot, dueAfter
	slices.SortFunc(queues, func(a, b position) int { return cmp.Compare(a.id, b.id) })
	for _, p := range queues {
		s.rewind(p)
		s.activeAt = time.Now()
	}
	// It slows down to a tenth over the first ten seconds that it is idle.
	s.pollTimer.Reset(min(max(time.Since(s.activeAt)/100, store.PollInterval), 10*store.PollInterval))
	return nil
}

// expect makes sure of a poll when a row is due. Rows that are due close together share one.
func (s *session) expect(due int64) {
	if due = max(due, s.polledAt+int64(2*time.Millisecond)); s.nextDue == 0 || due < s.nextDue {
		s.nextDue = due
	}
}

// listQueues goes on with the lists, for about a thousand queues.
func (s *session) listQueues(ctx context.Context) error {
	const page = 1000 // as in the function queues
	if s.toList != 0 {
		var shard int16
		err := s.each(ctx, "in_use", []any{s.toList.list()}, []any{&shard}, func() {
			s.unlisted = append(s.unlisted, position{shard: shard, priority: math.MinInt})
		})
		if err != nil {
			return err
		}
		s.toList = 0
	}
	for total := 0; len(s.unlisted) > 0 && total < page; {
		p, n := s.unlisted[0], 0
		var name []byte
		err := s.each(ctx, "queues", []any{p.shard, []byte(p.group), p.priority}, []any{&name, &p.priority, &p.due, &p.id}, func() {
			p.group, n = string(name), n+1
			if p.due <= s.now {
				s.rewind(p)
			}
			if p.due == 0 { // Retries may follow.
				s.rewind(position{p.shard, p.group, p.priority, 1, 0})
			}
		})
		if err != nil {
			return err
		}
		s.unlisted, total = s.unlisted[1:], total+n
		if n == page {
			s.unlisted = append(s.unlisted, p)
		}
	}
	s.more = s.more || len(s.unlisted) > 0
	return nil
}

// followKeys finds the new first row of each key that has changed.
func (s *session) followKeys(ctx context.Context) error {
	inMemory := map[string]bool{}
	if len(s.replacedKeys) > 0 {
		keys := slices.CompactFunc(slices.SortedFunc(slices.Values(s.replacedKeys), bytes.Compare), bytes.Equal)
		if err := s.exec(ctx, "supersede", s.lease.member, s.now, keys); err != nil {
			return err
		}
		s.freedKeys = append(s.freedKeys, keys...)
		for _, r := range s.taken {
			inMemory[r.Key] = true
		}
	}
	if len(s.freedKeys) == 0 {
		return nil
	}
	var p position
	var key, name []byte
	var replacements []int64
	inherited := map[string]inheritance{}
	err := s.each(ctx, "heads", []any{s.freedKeys}, []any{&key, &p.shard, &name, &p.priority, &p.due, &p.id}, func() {
		if in, found := s.inherited[string(key)]; found && p.id < in.from {
			inherited[string(key)], p.priority = in, max(p.priority, in.priority)
		}
		if p.group = string(name); inMemory[string(key)] {
			replacements = append(replacements, p.id)
		}
		s.revisit(p)
	})
	if err != nil {
		return err
	}
	for _, key := range s.freedKeys {
		delete(s.inherited, string(key))
	}
	maps.Copy(s.inherited, inherited)
	replaced := s.replacedKeys
	s.freedKeys, s.replacedKeys = nil, nil
	if err = s.readAll(ctx, replacements, s.take); err != nil {
		s.replacedKeys = replaced
	}
	return err
}
