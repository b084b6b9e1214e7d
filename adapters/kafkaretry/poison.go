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
// After a few crashes, records are admitted in steps of 1, 2, 4 and so on. Each step waits for
// the one before, and is committed before it begins. So each crash halves the records ahead of
// the poison one, until that is a step by itself.
const (
	stepAfter  = 2  // crashes at one offset, after which a partition is admitted in steps
	aloneAfter = 10 // after which a step of one record runs alone, and is poison if the process dies
	// stepWait, times the crashes, limits the wait for a step. It grows for records that kill slowly.
	stepWait = 3 * time.Second
)

// A crashNote is what a commit tells the next owner, in case this one dies.
type crashNote struct {
	crashes int
	step    int64 // the first offset of the latest step
	alone   bool  // that record is running alone
}

// admission is how far a partition may be delivered.
type admission struct {
	inherited crashNote
	startedAt int64 // the committed offset before the first step
	readUpTo  int64 // no earlier owner has read this far; 0 until the first fetch
	current   crashNote
	limit     int64 // offsets below it are admitted
	size      int64 // of the next step; 0 before the first
	slow      int   // the records in flight when a wait last timed out, which are not waited for again
}

// crashNote returns the note for a commit of offset.
func (p *partition) crashNote(offset int64) crashNote {
	note := p.current
	if p.size == 0 || p.isWithdrawn() {
		note = p.inherited
	}
	switch {
	case p.size == 0 || offset == p.startedAt:
		return note
	case p.inherited.crashes < stepAfter || offset >= p.readUpTo:
		return crashNote{}
	}
	return crashNote{stepAfter, note.step, note.alone}
}

func (p *partition) needsAdmission() bool { return p.backlog != nil && p.backlog.offset >= p.limit }

// nextStep notes the step that begins at p's backlog, and returns its limit.
func (p *partition) nextStep() (limit int64) {
	first := p.backlog.offset
	if p.size == 0 {
		p.startedAt, p.size = p.ledger.commitOffset().Offset, 1
	}
	p.current = crashNote{p.inherited.crashes + 1, first, p.mustRunAlone()}
	switch {
	case p.inherited.crashes < stepAfter || first >= p.readUpTo:
		return math.MaxInt64
	case first < p.inherited.step: // These were slow, but the last owner outlived their step.
		return p.inherited.step
	}
	p.backlog.poison = p.current.alone && p.inherited.alone && first == p.inherited.step
	p.size *= 2
	return first + p.size/2
}

func (p *partition) mustRunAlone() bool {
	return p.inherited.crashes >= aloneAfter && p.size <= 1 && p.backlog.offset >= p.inherited.step && p.backlog.offset < p.readUpTo
}

// admitWhenNeeded gives partitions their next step, until the member is closed.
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
			m.awaitSteps(waiting)
			m.admit(waiting)
		}
	}
}

func (m *member) admitAlone(p *partition) {
	m.awaitSteps(m.assigned())
	m.admit([]*partition{p})
	m.awaitSteps([]*partition{p})
	m.mu.Lock()
	p.current.alone = false
	m.mu.Unlock()
	// Until this is stored, the record would be blamed for another's crash.
	for m.commit(m.ctx, []*partition{p}) != nil && sleep(m.ctx, time.Second) {
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.alone = nil
	m.markAllReady()
}

// admit begins the partitions' next steps. If it cannot commit, a crash only goes uncounted.
func (m *member) admit(partitions []*partition) {
	limits := map[*partition]int64{}
	m.mu.Lock()
	for _, p := range partitions {
		if p.needsAdmission() && (p == m.alone || !p.mustRunAlone()) {
			limits[p] = p.nextStep()
		}
	}
	m.mu.Unlock()
	m.noteError(cannotCommit, m.commit(m.ctx, m.assigned()))
	m.mu.Lock()
	defer m.mu.Unlock()
	for p, limit := range limits {
		p.limit = limit
		m.markReady(p)
	}
}

// awaitSteps waits for the records that the partitions have admitted. Only a member
// that follows crashes has any to wait for, so it need not be quicker than polling.
func (m *member) awaitSteps(partitions []*partition) {
	wait := stepWait
	for _, p := range partitions {
		wait = max(wait, stepWait*time.Duration(min(p.inherited.crashes, 100)))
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
	for slices.ContainsFunc(partitions, isBusy) && sleep(m.ctx, 5*time.Millisecond) {
	}
}
