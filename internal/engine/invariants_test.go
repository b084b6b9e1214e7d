package engine

import (
	"fmt"

	"github.com/retrypipe/retrypipe/internal/slab"
)

// Check returns the first invariant of e that does not hold.
func (e *Engine) Check() (err error) {
	e.update()
	want := func(ok bool, format string, args ...any) {
		if !ok && err == nil {
			err = fmt.Errorf(format, args...)
		}
	}

	// Each item is in the one list that its state names.
	listed := map[ID]state{}
	note := func(id ID, s state) {
		want(listed[id] == unused, "item %d is in two lists", id)
		listed[id] = s
	}
	noteAll := func(l *slab.List, s state) {
		for id := range e.links.Forward(l) {
			note(id, s)
		}
	}
	noteAll(&e.endings, ending)
	if gd := e.outages.stage; gd != nil {
		noteAll(&gd.held, held)
	}
	for k := range e.keys.all {
		name := k.name
		noteAll(&k.queued, queued)
		want(k.size > 0 && e.keys.find(k.hashedKey) == k, "key %q is empty, or not found by its name", name)
		want(k.head != 0 || k.queued.Len() == 0, "key %q has a queue and no head", name)
		want(!e.config.Dedupe || k.queued.Len() <= 1, "key %q has %d successors", name, k.queued.Len())
		want(k.awaited >= 0 && k.awaited <= k.endings, "key %q awaits %d of %d endings", name, k.awaited, k.endings)
	}
	runnable, startable, calls, open := 0, 0, 0, 0
	for _, g := range e.everyGroup {
		before := len(listed)
		noteAll(&g.ready.alone, readyAlone)
		noteAll(&g.ready.halves, readyHalf)
		fresh := 0
		for l := range g.ready.allLevels {
			noteAll(&l.retries, readyRetry)
			noteAll(&l.fresh, readyFresh)
			for i, f := range l.freed {
				note(f.Value, readyFreed)
				want(e.links.Index(f.Value) == i && f.Key-l.freed[max(i-1, 0)/2].Key >= 0, "the heap is broken at %d", i)
			}
			fresh += l.freshCount()
			want(g.ready.levels == nil || (l.retries.Len()+l.freshCount() > 0 && l.priority <= g.ready.topLevel().priority), "a level is empty or out of order")
		}
		want(fresh == g.ready.fresh, "group %q counts %d fresh items of %d", g.name, g.ready.fresh, fresh)
		want(g.ready.size == len(listed)-before, "group %q counts %d ready items", g.name, g.ready.size)
		want(g.ready.size > 0 || g.load == batchLoad{}, "group %q has a load and no ready item", g.name)
		if g.guard != nil {
			noteAll(&g.guard.held, held)
			open += count(g.guard.Open())
		}
		want(e.config.GroupWorkers == 0 || g.calls <= e.config.GroupWorkers, "group %q has %d calls", g.name, g.calls)
		runnable, startable, calls = runnable+g.runnable, startable+g.startable, calls+g.calls
	}
	want(runnable == e.runnable && startable == e.startable && calls == e.calls && open == e.outages.openGroups, "a sum over the groups is wrong")

	var counts [states]int
	toHolds, deadlines := 0, 0
	sizes, canceledInFlight := map[*group]int{}, 0
	for id, it := range e.all {
		counts[it.state]++
		toHolds, deadlines = toHolds+count(it.has(toHold)), deadlines+count(it.state.live() && it.has(hasDeadline) && !it.has(overdue))
		if k := e.keys.of(id); k != nil && it.state == queued && k.head != 0 && !e.config.Dedupe {
			want(e.PriorityOf(id) <= e.PriorityOf(k.head), "item %d is more urgent than the first of its key", id)
		}
		inList := it.state.ready() || it.state == held || it.state == queued || it.state == ending
		want(it.state != running || it.has(follower) == (listed[id] == queued), "item %d runs, and only followers stay in the queue of their key", id)
		want(inList == (listed[id] == it.state), "item %d has the state %d and is listed as %d", id, it.state, listed[id])
		canceledInFlight += count(it.state == running && (it.reason != Decided || it.has(replaced)))
		if it.state < early && e.config.Grouped {
			sizes[e.groupOf(id)]++
		}
		if k := e.keys.of(id); k != nil && (it.state.listed() || (it.state == running && !it.has(follower))) {
			want(k.head == id, "item %d is active and not the first of its key", id)
		}
	}
	for _, g := range e.everyGroup {
		want(g.size == sizes[g], "group %q counts %d items of %d", g.name, g.size, sizes[g])
	}
	unfinished := 0
	for s := readyAlone; s < states; s++ {
		want(counts[s] == e.count[s], "%d items have the state %d, and %d are counted", counts[s], s, e.count[s])
		unfinished += counts[s] * count(s != finished)
	}
	want(unfinished == e.unfinished(), "%d items are unfinished, and %d are counted", unfinished, e.unfinished())
	want(canceledInFlight == e.canceledInFlight, "%d running items were cancelled in flight, and %d are counted", canceledInFlight, e.canceledInFlight)
	want(counts[waiting] == e.waiting.Len(), "the wheel has %d of %d waiting items", e.waiting.Len(), counts[waiting])
	want(toHolds == e.outages.toHold.Len() && deadlines == e.schedule.deadlines.Len(), "the held items or the deadlines are miscounted")
	return err
}
