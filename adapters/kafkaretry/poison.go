package kafkaretry

import (
	"errors"
	"math"
	"slices"
	"time"
)

// ErrPoison is the failure of a record that keeps killing the process.
var ErrPoison = errors.New("the process keeps dying while it works on this record")

// Kafka counts no deliveries, so a member counts crashes in the commit's metadata. It
// commits one more before it delivers a partition's first record, and takes that back once
// the offset moves or it gives the partition up.
//
// After a few crashes, records are admitted in rounds of 1, 2, 4 and so on. Each round waits for
// the one before, and is committed before it begins. So each crash halves the records ahead of
// the poison one, until that is a round by itself.
const (
	roundsAfter = 2  // crashes at one offset, after which a partition is admitted in rounds
	aloneAfter  = 10 // after which a round of one record runs alone, and is poison if the process dies
	// roundWait, times the crashes, limits the wait for a round. It grows for records that kill slowly.
	roundWait = 3 * time.Second
)

// A crashNote is what a commit tells the next owner, in case this one dies.
type crashNote struct {
	crashes int
	round   int64 // the first offset of the latest round
	alone   bool  // that record is running alone
}

// admission is how far a partition may be delivered.
type admission struct {
	previous   crashNote // what the last owner left
	startedAt  int64     // the committed offset before the first round
	readUpTo   int64     // no earlier owner has read this far; 0 until the first fetch
	current    crashNote
	admitBelow int64 // the end of the latest round
	roundSize  int64 // of the next; 0 before the first
	slow       int   // the records in flight when a wait last timed out, which are not waited for again
}

// crashNote returns the note for a commit of offset.
func (p *partition) crashNote(offset int64) crashNote {
	note := p.current
	if p.roundSize == 0 || p.isWithdrawn() {
		note = p.previous
	}
	switch {
	case p.roundSize == 0 || offset == p.startedAt:
		return note
	case p.previous.crashes < roundsAfter || offset >= p.readUpTo:
		return crashNote{}
	}
	return crashNote{roundsAfter, note.round, note.alone}
}

func (p *partition) needsAdmission() bool {
	return p.backlog != nil && p.backlog.offset >= p.admitBelow
}

// nextRound notes the round that begins at p's backlog, and returns its limit.
func (p *partition) nextRound() (limit int64) {
	first := p.backlog.offset
	if p.roundSize == 0 {
		p.startedAt, p.roundSize = p.ledger.commitOffset().Offset, 1
	}
	p.current = crashNote{p.previous.crashes + 1, first, p.mustRunAlone()}
	switch {
	case p.previous.crashes < roundsAfter || first >= p.readUpTo:
		return math.MaxInt64
	case first < p.previous.round: // These were slow, but the last owner outlived their round.
		return p.previous.round
	}
	p.backlog.poison = p.current.alone && p.previous.alone && first == p.previous.round
	p.roundSize *= 2
	return first + p.roundSize/2
}

func (p *partition) mustRunAlone() bool {
	return p.previous.crashes >= aloneAfter && p.roundSize <= 1 && p.backlog.offset >= p.previous.round && p.backlog.offset < p.readUpTo
}

// admitWhenNeeded gives partitions their next round, until the member is closed.
func (m *member) admitWhenNeeded() {
	for {
		select {
		case <-m.admitWake:
		case <-m.ctx.Done():
			return
		}
		m.mu.Lock()
		waiting := m.partitionsWhere((*partition).needsAdmission)
		suspect := slices.IndexFunc(waiting, (*partition).mustRunAlone)
		if suspect >= 0 {
			m.alone = waiting[suspect]
		}
		m.mu.Unlock()
		if suspect >= 0 {
			m.admitAlone(waiting[suspect])
		} else {
			m.awaitRounds(waiting)
			m.admit(waiting)
		}
	}
}

func (m *member) admitAlone(p *partition) {
	m.awaitRounds(m.assigned())
	m.admit([]*partition{p})
	m.awaitRounds([]*partition{p})
	m.mu.Lock()
	p.current.alone = false
	m.mu.Unlock()
	// Until this is stored, the record would be blamed for another's crash.
	for m.commit(m.ctx, []*partition{p}) != nil && m.ctx.Err() == nil {
		sleep(m.ctx, time.Second)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.alone = nil
	m.markAllReady()
}

// admit begins the partitions' next rounds. If it cannot commit, a crash only goes uncounted.
func (m *member) admit(partitions []*partition) {
	limits := map[*partition]int64{}
	m.mu.Lock()
	for _, p := range partitions {
		if p.needsAdmission() {
			limits[p], p.stored = p.nextRound(), notCommitted
		}
	}
	changed := m.partitionsWhere(func(p *partition) bool { return p.stored == notCommitted })
	m.mu.Unlock()
	m.noteError(cannotCommit, m.commit(m.ctx, changed))
	m.mu.Lock()
	defer m.mu.Unlock()
	for p, limit := range limits {
		p.admitBelow = limit
		m.markReady(p)
	}
}

// awaitRounds waits for the records that the partitions have admitted. Only a member
// that follows crashes has any to wait for, so it need not be quicker than polling.
func (m *member) awaitRounds(partitions []*partition) {
	wait := roundWait
	for _, p := range partitions {
		wait = max(wait, roundWait*time.Duration(min(p.previous.crashes, 100)))
	}
	deadline := time.Now().Add(wait)
	isBusy := func(p *partition) bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		if p.slow = min(p.slow, p.inFlight); time.Now().After(deadline) {
			p.slow = p.inFlight
			return false
		}
		return p.inFlight > p.slow || m.canDeliver(p)
	}
	for slices.ContainsFunc(partitions, isBusy) && m.ctx.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
}
