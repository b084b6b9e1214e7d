package pgoutbox

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/internal/store"
)

// uncommitted is what the next commit writes. It leaves out the shards that have been lost by then.
type uncommitted struct {
	saves       map[uint64]*save // the last word on each row
	savedGroups []savedGroup
	returned    []position // to be read again, after it
}

type save struct {
	ID       uint64 `json:"id"`
	Priority int    `json:"priority"`
	Marks    int    `json:"marks"`
	Outcome  string `json:"outcome,omitempty"`
	Err      string `json:"error"`
	progress

	shard       int16
	saved, done bool
}

type savedGroup struct {
	Token []byte `json:"grp"`
	Shard int16  `json:"shard"`
	Saved int64  `json:"saved"`
	Hint  int64  `json:"hint"`
	Down  int64  `json:"down"`
}

func (u *uncommitted) isEmpty() bool { return len(u.saves) == 0 && len(u.savedGroups) == 0 }

func (s *session) note(changes []store.Change, groups []store.Group) {
	for _, c := range changes {
		s.noteRow(s.taken[c.Row.ID], c)
	}
	for _, g := range groups {
		s.savedGroups = append(s.savedGroups, savedGroup{[]byte(g.Token), shardOf(g.Token), nanos(g.Saved), nanos(g.HintEnd), int64(g.Down)})
		if !g.HeldBefore.IsZero() {
			s.sweeps[g.Token] = nanos(g.HeldBefore)
		}
	}
}

func (s *session) noteRow(r *row, c store.Change) {
	if c.Kind >= store.Return {
		delete(s.taken, r.ID)
	}
	if c.Kind == store.Return {
		s.returned = append(s.returned, r.position())
		return
	}
	v := s.saves[r.ID]
	if v == nil {
		v = &save{ID: r.ID, Priority: r.Priority, shard: r.shard}
		s.saves[r.ID] = v
	}
	switch c.Kind {
	case store.Start: // It spends no attempt, so that a crash ends no innocent item.
		v.Marks = marksOf(r) + 1
	case store.Save:
		r.Progress = c.Progress
		v.saved, v.progress, v.Marks, v.Err = true, columnsOf(c.Progress), marksOf(r), c.Err
	case store.Dead:
		v.Outcome, v.Attempts, v.Err = c.Outcome.String(), int32(c.Progress.Attempts), c.Err
	default:
		v.done = true
	}
	if c.Kind > store.Return && r.Key != "" {
		s.freedKeys = append(s.freedKeys, []byte(r.Key))
	}
}

func marksOf(r *row) int {
	if r.Progress.Running {
		return 1
	}
	return 0
}

func (s *session) commit(ctx context.Context) error { return s.commitDuring(ctx, nil) }

// commitDuring calls other, if it is set, while the server commits. To that, the rows of the
// commit are not free.
func (s *session) commitDuring(ctx context.Context, other func() error) error {
	var otherErr error
	if !s.isEmpty() {
		saves, failed := slices.Collect(maps.Values(s.saves)), make(chan error, 1)
		args, err := s.commitArgs(saves)
		if err == nil && s.owned != 0 {
			go func() { failed <- s.exec(ctx, "commit", args...) }()
			if other != nil {
				otherErr = other()
			}
			err = <-failed
		}
		if err != nil {
			return err
		}
		for _, v := range saves {
			delete(s.saves, v.ID)
		}
		s.savedGroups, s.activeAt = nil, time.Now()
		s.more = s.more || len(s.freedKeys) > 0
	}
	for _, p := range s.returned {
		s.revisit(p)
	}
	s.returned = nil
	return otherErr
}

func (s *session) commitArgs(saves []*save) ([]any, error) {
	var done []int64
	var rest struct {
		Saves  []*save      `json:"saves,omitempty"`
		Starts []*save      `json:"starts,omitempty"`
		Dead   []*save      `json:"dead,omitempty"`
		Groups []savedGroup `json:"groups,omitempty"`
	}
	for _, v := range saves {
		switch {
		case !s.owned.has(v.shard):
		case v.done:
			done = append(done, int64(v.ID))
		case v.Outcome != "":
			rest.Dead = append(rest.Dead, v)
		case v.saved:
			rest.Saves = append(rest.Saves, v)
		default:
			rest.Starts = append(rest.Starts, v)
		}
	}
	for _, g := range s.savedGroups {
		if s.owned.has(g.Shard) {
			rest.Groups = append(rest.Groups, g)
		}
	}
	slices.Sort(done)
	changes, err := json.Marshal(rest)
	return []any{s.lease.member, s.now, s.Dedupe, done, changes}, err
}
