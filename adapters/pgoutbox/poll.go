package pgoutbox

import (
	"bytes"
	"cmp"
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

	listFrom *position // where the list of the queues goes on, or nil if it is complete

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

func (s *session) poll() {
	if s.polled = s.pollWanted.Swap(false) || s.snapshot == nil || (s.nextDue != 0 && s.nextDue <= s.now); !s.polled {
		return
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
	polled := s.call("poll", args, []any{&kind, &p.shard, &name, &p.priority, &p.due, &p.id, &text}, func() {
		switch p.group = string(name); kind {
		case kindSnapshot:
			if s.snapshot != nil && p.due != s.boot {
				s.listAgain()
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
	if !polled {
		return
	}
	s.snapshot, s.dueAfter = &snapshot, dueAfter
	slices.SortFunc(queues, func(a, b position) int { return cmp.Compare(a.id, b.id) })
	for _, p := range queues {
		s.rewind(p)
		s.activeAt = time.Now()
	}
	// It slows down to a tenth over the first ten seconds that it is idle.
	s.pollTimer.Reset(min(max(time.Since(s.activeAt)/100, store.PollInterval), 10*store.PollInterval))
}

// expect makes sure of a poll when a row is due. Rows that are due close together share one.
func (s *session) expect(due int64) {
	if due = max(due, s.polledAt+int64(2*time.Millisecond)); s.nextDue == 0 || due < s.nextDue {
		s.nextDue = due
	}
}

func (s *session) listAgain() { s.listFrom = &position{priority: math.MinInt} }

// listQueues goes on with the list, for about a thousand queues.
func (s *session) listQueues() {
	if s.listFrom == nil {
		return
	}
	p, name := *s.listFrom, []byte(s.listFrom.group)
	s.listFrom = nil
	s.call("queues", []any{s.active().list(), p.shard, name, p.priority, p.due}, []any{&p.shard, &name, &p.priority, &p.due, &p.id}, func() {
		if p.group = string(name); p.due <= s.now {
			s.rewind(p)
		}
		s.listFrom, s.more = &position{p.shard, p.group, p.priority, math.MaxInt64, 0}, true
		if p.due == 0 { // Retries may follow.
			s.listFrom.due = 1
		}
	})
}

// followKeys finds the new first row of each key that has changed.
func (s *session) followKeys() {
	inMemory := map[string]bool{}
	if len(s.replacedKeys) > 0 {
		keys := slices.CompactFunc(slices.SortedFunc(slices.Values(s.replacedKeys), bytes.Compare), bytes.Equal)
		s.call("supersede", []any{s.lease.member, s.now, keys}, []any{nil}, nil)
		s.freedKeys = append(s.freedKeys, keys...)
		for _, r := range s.taken {
			inMemory[r.Key] = true
		}
	}
	if len(s.freedKeys) == 0 {
		return
	}
	var p position
	var key, name []byte
	var replacements []int64
	inherited := map[string]inheritance{}
	s.call("heads", []any{s.freedKeys}, []any{&key, &p.shard, &name, &p.priority, &p.due, &p.id}, func() {
		if in, found := s.inherited[string(key)]; found && p.id < in.from {
			inherited[string(key)], p.priority = in, max(p.priority, in.priority)
		}
		if p.group = string(name); inMemory[string(key)] {
			replacements = append(replacements, p.id)
		}
		s.revisit(p)
	})
	for _, key := range s.freedKeys {
		delete(s.inherited, string(key))
	}
	maps.Copy(s.inherited, inherited)
	if s.readAll(replacements, s.take); s.err == nil {
		s.freedKeys, s.replacedKeys = nil, nil
	}
}
