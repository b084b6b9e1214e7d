package kafkaretry

import (
	"errors"
	"maps"
	"math"
	"math/bits"
	"time"

	"github.com/retrypipe/retrypipe/internal/wakeup"
)

// ErrPoison is the failure of a record that keeps killing the process.
var ErrPoison = errors.New("the process keeps dying while it works on this record")

// Kafka counts no deliveries, so a member counts crashes in the commit's metadata. It
// commits one more before it delivers a partition's first record, and takes that back once
// the offset moves or it gives the partition up.
//
// After a few crashes, records are admitted in rounds of 1, 2, 4 and so on. Each round is committed
// before it begins, and again once it has ended or the process has outlived a wait for it. So each
// crash halves the records ahead of the poison one, until that is the first of its round.
//
// That record is then tried alone, and is poison if the process dies again. But first the member stays idle
// for longer than the last one can have lived. If it dies then, no record is to blame, and the count starts again.
const (
	roundsAfter = 2  // crashes at one offset, after which a partition is admitted in rounds
	aloneAfter  = 10 // after which the first record of the round that crashed is tried alone
)

// A crashNote is what a commit tells the next owner, in case this one dies.
type crashNote struct {
	crashes int
	round   int64 // the process has outlived the rounds before this offset
	alone   bool  // the record at round is running alone
}

// admission is how far a partition may be delivered.
type admission struct {
	previous   crashNote // what the last owner left
	startedAt  int64     // the committed offset before the first round
	readUpTo   int64     // no earlier owner has read this far; 0 until the first fetch
	current    crashNote
	admitBelow int64 // the end of the latest round
	roundSize  int64 // of the next; 0 before the first
	slow       int   // the records in flight after the last wait, which are not waited for again
}

// roundWait limits the wait for a round. It grows, for the sake of records that kill slowly.
func (a *admission) roundWait() time.Duration {
	return 3 * time.Second * time.Duration(min(a.previous.crashes, 100))
}

// crashNote returns the note for a commit of offset.
func (m *member) crashNote(p *partition, offset int64) crashNote {
	note := p.current
	if p.roundSize == 0 || p.isWithdrawn() {
		note = p.previous
		if !note.alone { // The next owner need not try again what this one has outlived.
			note.round = max(note.round, p.current.round)
		}
	}
	switch {
	case m.idle && !p.isWithdrawn():
		return crashNote{}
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

func (p *partition) mustRunAlone() bool {
	return p.needsAdmission() && p.previous.crashes >= aloneAfter && p.backlog.offset == p.previous.round && p.backlog.offset < p.readUpTo
}

// nextRound notes the round that begins at p's backlog, and returns its limit.
func (p *partition) nextRound(alone bool) (limit int64) {
	first := p.backlog.offset
	if p.roundSize == 0 {
		p.startedAt, p.roundSize = p.ledger.commitOffset().Offset, 1
	}
	p.current = crashNote{p.previous.crashes + 1, first, alone}
	switch {
	case p.previous.crashes < roundsAfter || first >= p.readUpTo:
		return math.MaxInt64
	case first < p.previous.round: // These were slow, but the last owner outlived their round.
		return p.previous.round
	}
	p.backlog.poison = alone && p.previous.alone
	p.roundSize *= 2
	return first + p.roundSize/2
}

// admitWhenNeeded gives partitions their next round, until the member is closed.
func (m *member) admitWhenNeeded() {
	for m.admitWake.Wait(m.ctx, nil) {
		if suspects := m.partitionsWhere((*partition).mustRunAlone); len(suspects) > 0 {
			m.tryAlone(suspects[0])
		} else {
			m.runRound(func(p *partition) bool { return !p.mustRunAlone() })
		}
	}
}

func (m *member) tryAlone(p *partition) {
	m.mu.Lock()
	m.alone, m.idle = p, !p.previous.alone
	// The last owner died in this round, after at most one round for each doubling of the offsets ahead.
	lifetime := p.roundWait() * time.Duration(1+bits.Len64(uint64(p.previous.round-p.ledger.commitOffset().Offset)))
	m.mu.Unlock()
	if m.idle {
		m.commitAll()
		wakeup.Sleep(p.ctx, lifetime)
	}
	m.mu.Lock()
	m.idle = false
	m.mu.Unlock()

	m.runRound(func(other *partition) bool { return other == p })
	for !m.commitAll() && wakeup.Sleep(p.ctx, time.Second) { //nolint:revive // Until the round's end is stored, the record would be blamed for another's crash.
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.alone = nil
	m.markAllReady()
}

// runRound gives the chosen partitions their next round, and waits for it. If it cannot commit, a crash only goes uncounted.
func (m *member) runRound(isChosen func(*partition) bool) {
	limits, wait := map[*partition]int64{}, time.Duration(0)
	m.mu.Lock()
	for _, p := range m.partitions {
		if p.needsAdmission() && isChosen(p) {
			limits[p], wait = p.nextRound(m.alone == p), max(wait, p.roundWait())
		}
	}
	m.mu.Unlock()
	m.commitAll()

	m.mu.Lock()
	for p, limit := range limits {
		p.admitBelow = limit
		m.markReady(p)
	}
	m.mu.Unlock()
	maps.DeleteFunc(limits, func(_ *partition, limit int64) bool { return limit == math.MaxInt64 })
	isBusy := func(p *partition) bool {
		p.slow = min(p.slow, p.inFlight)
		return limits[p] > 0 && (p.inFlight > p.slow || m.canDeliver(p))
	}
	wakeup.Await(m.ctx, wait, func() bool { return len(m.partitionsWhere(isBusy)) == 0 })

	m.mu.Lock()
	defer m.mu.Unlock()
	for p, limit := range limits {
		p.slow, p.current.round, p.current.alone = p.inFlight, limit, false
		m.admitWake.Wake() // to commit that
	}
}
