package stage

import (
	"time"

	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/slab"
)

// batchLimits says when the ready items of a group make a call, and which.
type batchLimits struct {
	size, maxWeight int
	linger          time.Duration
}

// batchLoad sums up the ready items of a group.
type batchLoad struct {
	weight  int64
	pressed int
}

func (l *batchLoad) add(m *member) { l.weight += int64(m.weight) }

func (l *batchLoad) remove(m *member) {
	l.weight -= int64(m.weight)
	if m.pressed {
		l.pressed--
	}
	m.pressed, m.half = false, 0
}

// lingersUntil returns when the ready items of g stop waiting for more, or zero
// if they do not wait.
func (s *groups) lingersUntil(g *group) time.Duration {
	b, q := &s.batch, &g.ready
	full := q.len() >= b.size || (b.maxWeight > 0 && g.load.weight >= int64(b.maxWeight))
	if b.linger == 0 || full || s.flush || g.load.pressed > 0 || q.list(readyFirst).Len() > 0 {
		return 0
	}
	oldest := alarm.Never
	for i := range q.lists {
		if l := &q.lists[i]; l.Len() > 0 {
			oldest = min(oldest, s.items.Time(l.Front()))
		}
	}
	return alarm.After(oldest, b.linger)
}

// press keeps the batch of a ready item from lingering.
func (s *groups) press(id slab.ID) {
	if m := s.members.At(id); !m.pressed {
		m.pressed = true
		m.group.load.pressed++
		s.review(m.group)
	}
}

// setFlush says whether lingering is pointless, because no item can come.
func (s *groups) setFlush(flush bool) {
	if s.flush = flush; flush {
		s.wakeFrom(&s.lingering, alarm.Never)
	}
}

// fillBatch appends the items of the next call of g.
func (s *groups) fillBatch(ids []slab.ID, g *group, alone bool) []slab.ID {
	size := min(s.batch.size, g.ready.len())
	if alone {
		size = 1
	} else if first := g.ready.list(readyFirst); first.Len() > 0 {
		size = min(max(s.members.At(first.Front()).half, 1), first.Len())
	}
	for room := s.batch.maxWeight; len(ids) < size; {
		m := s.members.At(g.ready.next().Front())
		if m.weight > room && len(ids) > 0 {
			break
		}
		room -= m.weight
		g.load.remove(m)
		ids = append(ids, g.ready.pop())
	}
	return ids
}

// halfOf returns the size of the half that has item i of n.
func halfOf(i, n int) int {
	if first := (n + 1) / 2; i < first {
		return first
	}
	return n / 2
}
