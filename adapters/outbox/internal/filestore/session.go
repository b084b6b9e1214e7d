package filestore

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/internal/store"
)

// outagePrefix and a group's token are the key in meta of how long that has been down.
const outagePrefix = "outage/"

// session is a run's index, and the rows that the run has taken. It belongs to the writer's goroutine.
type session struct {
	store.Settings
	store     *fileStore
	scheduler store.Scheduler // in a step
	epoch     time.Time       // instants count from it
	begun     bool
	err       error // of the first transaction that failed

	taken      map[uint64]*item
	actions    []func() // on taken rows, for the next step to pass on
	lacksSpace bool     // the last step left work undone, because the disk is full
	index
	queueing
	deduping
}

func (f *fileStore) Begin(settings store.Settings) store.Session {
	s := &session{Settings: settings, store: f, epoch: settings.Now(), taken: map[uint64]*item{}}
	s.queues, s.sweeps = map[string]*queue{}, map[string]time.Duration{}
	return s
}

func (s *session) Step(scheduler store.Scheduler) (next time.Time, err error) {
	unsaved := s.store.do(func(t *txn) {
		s.scheduler = scheduler
		if s.err == nil {
			next = s.step(t)
		}
		err = s.err
	})
	return next, cmp.Or(err, unsaved)
}

func (s *session) Close() error {
	defer s.store.waiting.Store(0)
	return s.store.do(func(t *txn) {
		s.store.session = nil
		t.clearIndex()
	})
}

// fail ends the session, whose memory no longer agrees with the file.
func (s *session) fail(err error) {
	s.err = cmp.Or(s.err, err)
	s.store.session = nil
	s.Wake()
}

// now returns the present instant.
func (s *session) now() time.Duration { return s.Now().Sub(s.epoch) }

func (s *session) begin(t *txn) {
	s.begun, s.store.session = true, s
	t.clearIndex()
	s.scanned = t.lastID()
	if first, _ := t.next(items, 0); first != 0 {
		s.scanned = first - 1
	}
	s.startDeduping(t)
	if !s.Grouped {
		return
	}
	for group, p := range t.progressUnder(holds, "") {
		s.scheduler.Restore(store.Group{Token: group, HintEnd: s.Now().Add(p.at(s.Wall()).wait)})
	}
	for group, p := range t.progressUnder(meta, outagePrefix) {
		s.scheduler.Restore(store.Group{Token: group, Saved: p.saved, Down: p.elapsed})
	}
}

func (s *session) step(t *txn) (next time.Time) {
	changes, groups := s.scheduler.Changes()
	s.indexedAt, s.refused, s.lacksSpace = s.now(), false, false
	if !s.begun {
		s.begin(t)
	}
	t.writes = slices.Grow(t.writes, 2*len(changes))
	for _, c := range changes {
		s.apply(t, c)
	}
	for _, g := range groups {
		s.saveGroup(t, g)
	}
	for _, passOn := range s.actions {
		passOn()
	}
	s.actions = nil
	if s.Context.Err() != nil {
		return time.Time{}
	}

	for _, id := range s.replays { // They come first, or a later item of their key could pass them.
		s.enter(t, s.load(t, id, t.get(items, idKey(id))))
	}
	s.replays = nil
	unfinished := s.compareNew(t)
	if !s.comparingBacklog {
		unfinished = s.handOver(t) || unfinished
	}
	if len(s.taken) == 0 && t.tally.Pending > 0 && s.scanned == t.lastID() && t.isEmpty(due) && len(s.queues) == 0 {
		panic(fmt.Sprintf("%d pending items cannot be found", t.tally.Pending)) // file.guarded finds out why.
	}
	store.Shrink(&s.queues, &s.mostQueues)
	if unfinished {
		return s.epoch
	}
	return s.nextStep(t)
}

// nextStep returns when the next entry is due. If one is due already, the scheduler wants
// no more, and steps again when it does.
func (s *session) nextStep(t *txn) time.Time {
	const spacePoll = 5 * time.Second // how often it looks for space while the disk is full
	var next time.Time
	if key, _ := t.seek(due, slot{instant: s.indexedAt + 1}.key()); key != nil {
		next = s.epoch.Add(slotOf(key).instant)
	}
	if poll := s.Now().Add(spacePoll); s.lacksSpace && (next.IsZero() || next.After(poll)) {
		return poll
	}
	return next
}

func (s *session) take(it *item) {
	it.Since = s.epoch.Add(min(it.since, s.now()-it.progress.elapsed))
	s.taken[it.ID] = it
	if s.Dedupe && it.Key != "" {
		s.latest[it.Key] = it
	}
	s.scheduler.Take(&it.Row)
}

func (s *session) apply(t *txn, c store.Change) {
	it := s.taken[c.Row.ID]
	if c.Kind <= store.Save {
		it.progress = relative(c.Progress, s.Now())
		it.progress.saved, it.progress.lastErr = s.Wall(), c.Err
		it.Progress = c.Progress
		if c.Kind == store.Save && it.progress.wait > 0 {
			it.progress.slot = s.nextSlot(it.progress.wait)
		}
		if !it.removed {
			t.put(attempts, idKey(it.ID), it.progress.record())
		}
		return
	}
	delete(s.taken, it.ID)
	if s.Dedupe && it.Key != "" {
		if s.latest[it.Key] != it {
			return // Its replacement has the key's entry.
		}
		delete(s.latest, it.Key)
	}
	switch {
	case c.Kind == store.Done || it.removed:
		if it.removed || !it.progress.saved.IsZero() {
			t.remove(it.ID)
		} else {
			t.delete(items, idKey(it.ID)) // It saves two searches of three; see BenchmarkStream.
		}
		s.forgetDeadline(t, it)
		s.leaveKey(t, it.entry())
	case c.Kind == store.Dead:
		s.endAsDead(t, it, c)
	case it.progress.slot.instant > s.now():
		s.putDue(t, it.entry(), it.progress.slot, true)
	default:
		s.enqueue(t, it)
	}
}

// endAsDead makes a dead letter of an item that holds its key's entry.
func (s *session) endAsDead(t *txn, it *item, c store.Change) {
	s.moveToDead(t, c)
	s.forgetDeadline(t, it)
	if s.Dedupe && it.Key != "" {
		t.put(keyQueues, it.entry().queueKey(), deadMember) // A newer item must find it.
	} else {
		s.leaveKey(t, it.entry())
	}
}

func (s *session) moveToDead(t *txn, c store.Change) {
	t.moveToDead(c.Row.ID, failure{s.Wall(), c.Progress.Attempts, c.Outcome, c.Err})
}

func (s *session) saveGroup(t *txn, g store.Group) {
	save := func(b bucket, key string, p progress) {
		if p.wait > 0 || p.elapsed > 0 {
			t.put(b, []byte(key), p.record())
		} else if t.get(b, []byte(key)) != nil {
			t.delete(b, []byte(key))
		}
	}
	save(holds, g.Token, progress{saved: s.Wall(), wait: g.HintEnd.Sub(s.Now())})
	save(meta, outagePrefix+g.Token, progress{saved: g.Saved, elapsed: g.Down})
	if !g.HeldBefore.IsZero() {
		s.sweeps[g.Token] = g.HeldBefore.Sub(s.epoch)
	}
}

// retryNow ends the wait of a pending item, but not a server's hint.
func (s *session) retryNow(t *txn, id uint64) {
	p := s.progressOf(t, id)
	if p.wait > p.hint || (s.isSlotOf(t, p.slot, id) && p.slot.instant-s.now() > p.hint) {
		s.reschedule(t, id, p.broughtForward())
	}
	if s.taken[id] != nil {
		s.actions = append(s.actions, func() { s.scheduler.RetryNow(id) })
	}
}

// canceling leaves the item's entry in the index, to be dropped when it is used.
func (s *session) canceling(t *txn, id uint64) {
	if it := s.taken[id]; it != nil {
		it.removed = true
		s.actions = append(s.actions, func() { s.scheduler.Canceled(id) })
	} else if p := s.progressOf(t, id); p.slot != (slot{}) {
		s.reschedule(t, id, progress{slot: p.slot})
	}
}

// leftDead follows the purge or the replay of a dead letter.
func (s *session) leftDead(t *txn, id uint64, record []byte, replayed bool) {
	if s.Dedupe {
		if it, err := s.decode(id, record); err == nil && it.Key != "" {
			t.delete(keyQueues, it.entry().queueKey())
		}
	}
	if replayed && id <= s.scanned {
		s.replays = append(s.replays, id)
	}
}
