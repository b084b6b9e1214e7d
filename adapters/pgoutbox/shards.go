package pgoutbox

import (
	"context"
	"time"

	"github.com/retrypipe/retrypipe/internal/store"
)

// ownership is a session's shards. To give one up, it takes back the items that have not
// started, waits for the others, commits, and releases it.
type ownership struct {
	owned, leaving shardSet
	unrestored     shardSet // the saved state of their groups is yet to be read
	suspects       [shardCount]struct{ id, due int64 }
	balancedAt     time.Time
}

// active returns the shards whose rows may be taken.
func (s *session) active() shardSet { return s.owned &^ s.leaving }

func (s *session) drop(shards shardSet) {
	s.owned &^= shards
	s.leaving &= s.owned
	s.published.Store(uint64(s.owned))
	s.balancedAt = time.Time{}
}

// balance moves the session towards its share of the shards.
func (s *session) balance(ctx context.Context) error {
	isDue := time.Since(s.balancedAt) >= s.db.lease/renewals
	if !isDue && s.leaving == 0 {
		return nil
	}
	release := s.leaving
	for id, r := range s.taken {
		if s.leaving.has(r.shard) {
			release &^= 1 << r.shard
			s.scheduler.Recall(id)
		}
	}
	if !isDue && release == 0 {
		return nil
	}
	var shard int16
	var suspect struct{ id, due int64 }
	var owned shardSet
	var share int
	err := s.each(ctx, "balance", []any{s.lease.member, release.list(), s.now}, []any{&shard, &suspect.id, &suspect.due, &share}, func() {
		owned |= 1 << shard
		s.suspects[shard] = suspect
	})
	if err != nil {
		return err
	}
	s.drop(release | ^owned)
	gained := owned &^ s.owned
	s.owned, s.unrestored, s.balancedAt = owned, s.unrestored|gained, time.Now()
	s.published.Store(uint64(owned))
	s.toList |= gained

	// It gives up busy shards as readily as idle ones, or a new replica would get no work.
	active := s.active().list()
	for _, shard := range active[min(share, len(active)):] {
		s.leaving, s.more = s.leaving|1<<shard, true
	}
	return nil
}

func (s *session) restoreGroups(ctx context.Context) error {
	if s.unrestored == 0 {
		return nil
	}
	var g savedGroup
	err := s.each(ctx, "saved_groups", []any{s.unrestored.list()}, []any{&g.Token, &g.Shard, &g.Saved, &g.Hint, &g.Down}, func() {
		s.scheduler.Restore(store.Group{Token: string(g.Token), Saved: timeOf(g.Saved), HintEnd: timeOf(g.Hint), Down: time.Duration(g.Down)})
	})
	if err == nil {
		s.unrestored = 0
	}
	return err
}
