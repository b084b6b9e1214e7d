package outbox

// deduping is what a run keeps for Dedupe. A lane then has one member, the newest
// value of its key, which is either pending or a dead letter.
type deduping[T any] struct {
	visits map[string]*visit[T] // by lane

	// While surveying, the run indexes the dead letters and then the backlog, and
	// sends nothing, since any item may have a newer one further on.
	surveying bool
	surveyed  uint64 // the last dead letter indexed
	backlog   uint64 // the last ID when the run began

	// blind means that a dead letter cannot be decoded, so its key is not known.
	// The file then keeps the newest ID of every key, for the day that it can.
	blind bool
}

func (r *run[T]) startDeduping(t *txn) {
	r.deduping = deduping[T]{visits: map[string]*visit[T]{}, surveying: r.config.Dedupe, backlog: t.lastID()}
}

// catchUp looks at new items whether or not the stage has room, since they may
// replace those that it has.
func (r *run[T]) catchUp(t *txn) {
	if !r.config.Dedupe {
		return
	}
	for more := true; more && !t.full(); {
		more = (r.surveying && r.scanned == 0 && r.surveyDead(t)) || r.scan(t)
	}
	if r.surveying && r.scanned >= r.backlog {
		if r.surveying = false; !r.blind {
			t.clear(newest)
		}
	}
}

// surveyDead indexes the next dead letter, if there is one.
func (r *run[T]) surveyDead(t *txn) bool {
	id, record := t.next(dead, r.surveyed)
	if id == 0 {
		return false
	}
	r.surveyed = id
	t.countRead(record)
	_, record = readDeadLetter(record)
	if it, _, err := r.read(id, record); err != nil {
		r.blind = true
	} else if it.lane != "" {
		r.supersede(t, it)
	}
	return true
}

// supersede keeps the newer of an item and its lane's member, and deletes the
// other. It reports whether the item brings a new ticket.
func (r *run[T]) supersede(t *txn, it *item[T]) bool {
	lane := []byte(it.lane)
	old := ticket{r.head(t, it.lane), it.lane}
	if seen := t.get(newest, lane); old.id > it.id || (len(seen) == 8 && idOf(seen) > it.id) {
		t.remove(it.id)
		t.removeDead(it.id)
		return false
	}
	if r.blind {
		t.put(newest, lane, idKey(it.id))
	}
	t.put(keyQueues, it.laneKey(), []byte{})
	if old.id == 0 || old.id == it.id {
		return true
	}

	t.delete(keyQueues, old.laneKey())
	if _, wasDead := t.removeDead(old.id); wasDead {
		return true
	}
	left := r.progressOf(t, old.id)
	wasPending := t.remove(old.id) != nil
	switch v := r.visits[it.lane]; {
	case v == nil:
		r.bequeath(t, it.id, left)
		return !wasPending
	case v.called:
		v.replaced.Store(true)
	case v.progress.Attempts == 0 && it.progress == progress{} && v.item.Load().group == it.group:
		v.item.Store(it) // At the back, a key that changes often would never reach the front.
	default:
		r.recall(t, v)
		return true
	}
	return false
}

// bequeath stores the wait of a replaced item as that of its heir.
func (r *run[T]) bequeath(t *txn, heir uint64, left progress) {
	if left.wait > 0 {
		t.put(attempts, idKey(heir), progress{saved: left.saved, wait: left.wait}.record())
	}
}

func (r *run[T]) purged(t *txn, id uint64, record []byte) {
	if !r.config.Dedupe {
		return
	}
	if it, _, err := r.read(id, record); err == nil && it.lane != "" {
		t.delete(keyQueues, it.laneKey())
	}
}
