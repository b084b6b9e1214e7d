package pgoutbox

import (
	"cmp"
	"slices"

	"github.com/retrypipe/retrypipe/internal/store"
)

// maxExtra is the most rows that a cursor passes over in one read.
const maxExtra = 1024

// row is a row that has been read.
type row struct {
	store.Row
	shard  int16
	cursor int // which has found it, counted from 1; 0 if it was read by its ID
	head   uint64
	marks  int
	fits   bool
}

func (r *row) position() position {
	return position{r.shard, r.Group, r.Priority, nanos(r.Progress.Due), int64(r.ID)}
}

// page is what one cursor is to read.
type page struct {
	*cursor
	level         *level
	wanted, limit int
	seen, passed  int
	cutShort      bool
}

// read calls the function of that name.
func (s *session) read(ids []int64, anyRow bool, pages []page) (rows []*row) {
	n := len(pages)
	shards, groups, limits := make([]int16, n), make([][]byte, n), make([]int32, n)
	priorities, dues, from := make([]int64, n), make([]int64, n), make([]int64, n)
	for i, p := range pages {
		shards[i], groups[i], limits[i] = p.shard, []byte(p.group), int32(p.limit)
		priorities[i], dues[i], from[i] = int64(p.priority), p.due, p.id
	}
	_, bytes := s.scheduler.Room()
	var r row
	var progress []int64
	var group, key []byte
	var id, head, notBefore, deadline, since int64
	args := []any{ids, anyRow, s.Dedupe, max(bytes, 1), s.now, shards, groups, priorities, dues, from, limits}
	columns := []any{&r.cursor, &head, &r.fits, &r.shard, &group, &key, &r.Priority, &notBefore, &deadline, &since, &r.marks, &id, &r.Data, &r.Err, &progress}
	s.call("read", args, columns, func() {
		r.ID, r.head, r.Size, r.Progress, r.Lease = uint64(id), uint64(head), len(r.Data), unpack(progress), s.lease
		r.Group, r.Key, r.NotBefore, r.Deadline = string(group), string(key), timeOf(notBefore), timeOf(deadline)
		r.Since, r.Progress.Running = timeOf(since), r.marks > 0
		r.SaveStart = r.marks > 0 || (id <= s.suspects[r.shard].id && nanos(r.Progress.Due) <= s.suspects[r.shard].due)
		rows = append(rows, new(r))
	})
	return rows
}

// readAll calls use for rows that are not taken, whether or not they are ready.
func (s *session) readAll(ids []int64, use func(*row)) {
	for len(ids) > 0 {
		rows := s.read(ids, true, nil)
		ids = nil
		for _, r := range rows {
			if !r.fits {
				ids = append(ids, int64(r.ID))
			} else if s.isFree(r) {
				use(r)
			}
		}
	}
}

func (s *session) isFree(r *row) bool { return s.taken[r.ID] == nil && s.active().has(r.shard) }

// readTurns reads for all the groups whose turn it is, in one statement.
func (s *session) readTurns() {
	turns := s.scheduler.Turns()
	if len(turns) == 0 {
		return
	}
	s.more = true
	var ids []int64
	var pages []page
	for _, turn := range turns {
		ids, pages = s.plan(turn, ids, pages)
	}
	for _, r := range s.read(ids, false, pages) {
		switch {
		case r.cursor > 0:
			s.advance(&pages[r.cursor-1], r)
		case r.fits:
			s.use(r)
		default:
			s.revisit(r.position())
		}
	}
	for _, p := range pages {
		if s.active().has(p.shard) && (p.cutShort || p.seen == p.limit) {
			p.level.cursors = append(p.level.cursors, p.cursor)
		}
	}
	for _, turn := range turns {
		s.tidy(turn.Group)
	}
}

// plan takes the IDs and cursors for a group's turn out of its highest level.
func (s *session) plan(turn store.Turn, ids []int64, pages []page) ([]int64, []page) {
	g := s.groups[turn.Group]
	l := g.levels[len(g.levels)-1]
	if g.triedNewer = !g.triedNewer && s.scheduler.Down(turn.Group); g.triedNewer {
		var id int64
		s.call("newest", []any{(s.active() & shardsOf(turn.Group)).list(), []byte(turn.Group), l.priority}, []any{&id}, nil)
		return append(ids, id), pages
	}
	n := min(turn.Rows, len(l.ids))
	ids, l.ids = append(ids, l.ids[:n]...), l.ids[n:]
	wanted := turn.Rows - n
	slices.SortFunc(l.cursors, func(a, b *cursor) int { return a.compare(b.position) })
	split, _ := slices.BinarySearchFunc(l.cursors, 1, func(c *cursor, due int64) int { return cmp.Compare(c.due, due) })
	first, second := l.cursors[:split], l.cursors[split:]
	if g.retryNext = !g.retryNext; len(first) == 0 || (len(second) > 0 && !g.retryNext) {
		first, second = second, first
	}
	share := func(cursors []*cursor, rows int) (unused []*cursor) {
		for ; rows > 0 && len(cursors) > 0; cursors = cursors[1:] {
			n := (rows + len(cursors) - 1) / len(cursors)
			rows -= n
			// One more than is wanted shows where the queue goes on.
			pages = append(pages, page{cursor: cursors[0], level: l, wanted: n, limit: n + cursors[0].extra + 1})
		}
		return cursors
	}
	half := min(len(second), 1) * wanted / 2
	l.cursors = slices.Concat(share(first, wanted-half), share(second, half))
	return ids, pages
}

// advance moves a cursor over one row of its page.
func (s *session) advance(p *page, r *row) {
	p.seen++
	if p.cutShort {
		return
	}
	p.due, p.id = nanos(r.Progress.Due), int64(r.ID)
	if r.head == r.ID && s.isFree(r) && (p.wanted == 0 || !r.fits) {
		p.cutShort, p.extra = true, p.passed
		return
	}
	p.id++
	if s.use(r) {
		p.wanted--
	} else if p.passed++; p.seen == p.limit {
		p.extra = min(2*p.passed, maxExtra)
	}
}

// use takes a row if it is first under its key, and reports whether it did.
func (s *session) use(r *row) bool {
	switch {
	case !s.isFree(r):
	case r.head == r.ID:
		s.take(r)
		return true
	case s.Dedupe:
		s.replacedKeys = append(s.replacedKeys, []byte(r.Key))
	case s.Priorities:
		if in, found := s.inherited[r.Key]; !found || r.Priority >= in.priority {
			s.inherited[r.Key] = inheritance{r.Priority, int64(r.ID)}
			if !found || r.Priority > in.priority {
				s.freedKeys = append(s.freedKeys, []byte(r.Key))
				s.scheduler.Recall(r.head)
			}
		}
	}
	return false
}

func (s *session) take(r *row) {
	if in, found := s.inherited[r.Key]; found && int64(r.ID) < in.from {
		r.Priority = max(r.Priority, in.priority)
	}
	err := s.scheduler.Decode(&r.Row)
	if err == nil && r.marks > 1 {
		err = store.ErrCrashed
	}
	if err != nil {
		s.giveUp(r, err)
		return
	}
	s.taken[r.ID] = r
	s.scheduler.Take(&r.Row)
}

func (s *session) giveUp(r *row, cause error) {
	s.taken[r.ID] = r
	s.changes = append(s.changes, s.scheduler.GiveUp(&r.Row, cause))
}
