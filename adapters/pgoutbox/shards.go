package pgoutbox

import (
	"crypto/sha256"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/internal/store"
)

// shardSet has a bit for each shard. A replica leases whole shards.
type shardSet uint64

const (
	shardCount          = 64
	allShards  shardSet = 1<<shardCount - 1
)

func (s shardSet) has(shard int16) bool { return s&(1<<shard) != 0 }

func (s shardSet) list() (shards []int16) {
	for ; s != 0; s &= s - 1 {
		shards = append(shards, int16(bits.TrailingZeros64(uint64(s))))
	}
	return shards
}

// shardOf is part of the stored format. A CRC would be quicker, but it puts names that differ
// only in a number into few shards, which can leave a replica with no work.
func shardOf(token string) int16 { return int16(sha256.Sum256([]byte(token))[0] % shardCount) }

// shardsOf returns the shards that a group's rows can be in.
func shardsOf(group string) shardSet {
	if group == "" {
		return allShards
	}
	return 1 << shardOf(group)
}

// ownership is a session's shards. To give one up, it takes back the items that have not
// started, waits for the others, commits, and releases it.
type ownership struct {
	owned, leaving shardSet
	suspects       [shardCount]struct{ id, due int64 }
	balancedAt     time.Time
	published      atomic.Uint64 // owned, for other goroutines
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
func (s *session) balance() {
	isDue := time.Since(s.balancedAt) >= s.db.lease/renewals
	if !isDue && s.leaving == 0 {
		return
	}
	release := s.leaving
	for id, r := range s.taken {
		if s.leaving.has(r.shard) {
			release &^= 1 << r.shard
			s.scheduler.Recall(id)
		}
	}
	if !isDue && release == 0 {
		return
	}
	var shard int16
	var suspect struct{ id, due int64 }
	var owned shardSet
	var share int
	s.call("balance", []any{s.lease.member, release.list(), s.now}, []any{&shard, &suspect.id, &suspect.due, &share}, func() {
		owned |= 1 << shard
		s.suspects[shard] = suspect
	})
	s.drop(release) // The server may have released them, also after an error.
	if gained := owned &^ s.owned; gained != 0 {
		var g savedGroup
		s.call("saved_groups", []any{gained.list()}, []any{&g.Token, &g.Shard, &g.Saved, &g.Hint, &g.Down}, func() {
			s.scheduler.Restore(store.Group{Token: string(g.Token), Saved: timeOf(g.Saved), HintEnd: timeOf(g.Hint), Down: time.Duration(g.Down)})
		})
		s.listAgain()
	}
	if s.err != nil {
		return
	}
	s.owned, s.leaving, s.balancedAt = owned, s.leaving&owned, time.Now()
	s.published.Store(uint64(owned))

	// It gives up busy shards as readily as idle ones, or a new replica would get no work.
	active := s.active().list()
	for _, shard := range active[min(share, len(active)):] {
		s.leaving, s.more = s.leaving|1<<shard, true
	}
}
