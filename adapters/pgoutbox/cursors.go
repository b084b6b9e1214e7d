package pgoutbox

import (
	"cmp"
	"slices"
)

// position is a place in a queue. A shard has two for each group and priority: the fresh rows,
// whose due is 0, and the others.
type position struct {
	shard    int16
	group    string
	priority int
	due, id  int64
}

// cursor is the next place to read in a queue. It passes over the rows that are taken, or behind
// another of their key, and is dropped at the queue's end.
type cursor struct {
	position
	extra int // how many rows to read besides those that are wanted; it grows while it passes over many
}

// cursors is where the rows that may be ready are.
type cursors struct {
	groups    map[string]*groupCursors
	inherited map[string]inheritance // by key
	sweeps    map[string]int64       // by group: see store.Group.HeldBefore
}

type groupCursors struct {
	levels     []*level // the highest priority is last
	retryNext  bool     // fresh rows and the others take turns
	triedNewer bool     // the last probe was its newest row
}

type level struct {
	priority int
	ids      []int64 // single rows that a cursor has passed
	cursors  []*cursor
}

// inheritance is the priority that the earlier rows of a key get from one of its rows.
type inheritance struct {
	priority int
	from     int64
}

// levelOf returns the level of a position, and its queue's cursor if there is one.
func (s *session) levelOf(p position) (*level, *cursor) {
	g := s.groups[p.group]
	if g == nil {
		g = new(groupCursors)
		s.groups[p.group] = g
	}
	s.scheduler.Ready(p.group, p.priority)
	i, found := slices.BinarySearchFunc(g.levels, p.priority, func(l *level, priority int) int { return cmp.Compare(l.priority, priority) })
	if !found {
		g.levels = slices.Insert(g.levels, i, &level{priority: p.priority})
	}
	l := g.levels[i]
	for _, c := range l.cursors {
		if c.shard == p.shard && (c.due == 0) == (p.due == 0) {
			return l, c
		}
	}
	return l, nil
}

func (p position) compare(other position) int {
	return cmp.Or(cmp.Compare(p.due, other.due), cmp.Compare(p.id, other.id))
}

// rewind makes sure that a queue is read from a position on.
func (s *session) rewind(p position) {
	if l, c := s.levelOf(p); c == nil {
		l.cursors = append(l.cursors, &cursor{position: p})
	} else if p.compare(c.position) < 0 {
		c.position = p
	}
}

// revisit makes sure that one row is read. To rewind would pass over the same rows again and again.
func (s *session) revisit(p position) {
	if p.due > s.now {
		s.expect(p.due)
	} else if !s.active().has(p.shard) {
		return
	} else if l, c := s.levelOf(p); c == nil || p.compare(c.position) < 0 || s.Priorities { // With those, it may be in a lower level's queue.
		l.ids = append(l.ids, p.id)
	}
}

// tidy drops what is used up of a group, and tells the scheduler if anything is left.
func (s *session) tidy(group string) {
	g := s.groups[group]
	for n := len(g.levels); n > 0; n-- {
		if l := g.levels[n-1]; len(l.ids) > 0 || len(l.cursors) > 0 {
			s.scheduler.Ready(group, l.priority)
			return
		}
		g.levels = g.levels[:n-1]
	}
	delete(s.groups, group)
}
