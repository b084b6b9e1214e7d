package pgoutbox

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/internal/store"
)

// savedRow and savedGroup are what the function commit takes.
type savedRow struct {
	Priority int     `json:"priority"`
	Marks    int     `json:"marks"`
	Progress []int64 `json:"p"`
	Outcome  string  `json:"outcome,omitempty"`
	Err      string  `json:"error"`
}

type savedGroup struct {
	Token []byte `json:"grp"`
	Shard int16  `json:"shard"`
	Saved int64  `json:"saved"`
	Hint  int64  `json:"hint"`
	Down  int64  `json:"down"`
}

// commit stores the changes, and then releases their rows. It calls meanwhile, if that is set,
// while the server works.
func (s *session) commit(ctx context.Context, meanwhile func()) {
	if s.err != nil {
		return
	}
	changes := s.changes
	if done, rest := s.toSave(); len(done) > 0 || string(rest) != "{}" {
		failed := make(chan error, 1)
		go func() { failed <- s.exec(ctx, "commit", s.lease.member, s.now, s.Dedupe, done, rest) }()
		if meanwhile != nil {
			meanwhile()
		}
		if err := <-failed; err != nil {
			s.err = err
			return
		}
		s.activeAt = time.Now()
	}
	s.changes, s.groupChanges = s.changes[len(changes):], nil
	for _, c := range changes {
		if c.Kind < store.Return {
			continue
		}
		if c.Kind == store.Return {
			s.revisit(s.taken[c.Row.ID].position())
		} else if c.Row.Key != "" {
			s.freedKeys, s.more = append(s.freedKeys, []byte(c.Row.Key)), true
		}
		delete(s.taken, c.Row.ID)
	}
}

// toSave returns the IDs to delete, and the other changes. It leaves out the shards that have been lost.
func (s *session) toSave() (done []int64, _ json.RawMessage) {
	rest := struct {
		Saves  map[uint64]savedRow `json:"saves,omitempty"`
		Dead   map[uint64]savedRow `json:"dead,omitempty"`
		Groups []savedGroup        `json:"groups,omitempty"`
	}{map[uint64]savedRow{}, map[uint64]savedRow{}, nil}
	for _, c := range s.changes {
		switch r := s.taken[c.Row.ID]; {
		case !s.owned.has(r.shard) || c.Kind == store.Return:
		case c.Kind == store.Done:
			done = append(done, int64(r.ID))
		case c.Kind == store.Dead:
			rest.Dead[r.ID] = savedRow{Progress: pack(c.Progress), Outcome: c.Outcome.String(), Err: c.Err}
		default:
			marks := 1 // A start spends no attempt, so that a crash ends no innocent item.
			if c.Kind == store.Save {
				marks, r.Progress = 0, c.Progress
			}
			if r.Progress.Running {
				marks++
			}
			rest.Saves[r.ID] = savedRow{r.Priority, marks, pack(r.Progress), "", c.Err}
		}
	}
	for _, g := range s.groupChanges {
		if shard := shardOf(g.Token); s.owned.has(shard) {
			rest.Groups = append(rest.Groups, savedGroup{[]byte(g.Token), shard, nanos(g.Saved), nanos(g.HintEnd), int64(g.Down)})
			if !g.HeldBefore.IsZero() {
				s.sweeps[g.Token] = nanos(g.HeldBefore)
			}
		}
	}
	slices.Sort(done)
	text, err := json.Marshal(rest)
	s.err = cmp.Or(s.err, err)
	return done, text
}
