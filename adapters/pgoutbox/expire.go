package pgoutbox

import "github.com/retrypipe/retrypipe/internal/store"

// expire gives up on the rows that are past their deadline, or have been held too long. The
// stage does that for those that it has.
func (s *session) expire() {
	if now := s.Wall(); s.Deadlines && s.polled {
		isLate := func(r *row) bool { return !r.Deadline.IsZero() && !r.Deadline.After(now) }
		if s.giveUpOnFound(store.ErrLate, isLate, "late", s.active().list(), nanos(now)) {
			s.pollNow()
		}
	}
	for group, before := range s.sweeps {
		found := s.giveUpOnFound(store.ErrHeld, func(r *row) bool { return r.Group == group }, "held", shardOf(group), []byte(group), before, s.now)
		if s.more = true; s.err == nil && (!found || !s.active().has(shardOf(group))) {
			delete(s.sweeps, group)
		}
	}
}

// giveUpOnFound gives up on the rows that a function finds, and reports whether there were any. The
// function's last argument is the taken rows that it might find, which it skips.
func (s *session) giveUpOnFound(cause error, mightFind func(*row) bool, function string, args ...any) bool {
	var ids []int64
	skipped := []int64{}
	for id, r := range s.taken {
		if mightFind(r) {
			skipped = append(skipped, int64(id))
		}
	}
	s.call(function, append(args, skipped), []any{&ids}, nil)
	s.readAll(ids, func(r *row) {
		_ = s.scheduler.Decode(&r.Row) // The item is only for the hook.
		s.giveUp(r, cause)
	})
	return len(ids) > 0
}
