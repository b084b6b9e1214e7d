package stage

import (
	"slices"
	"sync"
	"sync/atomic"
)

// Gate pauses any number of stages, as for going offline. While it is paused no
// call is admitted, even when its wait is over, and no attempt is spent. Running
// calls go on, and so does intake, up to MaxPending. The zero Gate is open.
type Gate struct {
	paused atomic.Bool
	stages watchers
}

// Pause holds the stages. Once it returns, none of them admits another call.
func (g *Gate) Pause() { g.set(true) }

// Resume lets everything run that is due.
func (g *Gate) Resume() { g.set(false) }

// Paused reports whether the gate is paused.
func (g *Gate) Paused() bool { return g.paused.Load() }

func (g *Gate) set(paused bool) {
	g.paused.Store(paused)
	g.stages.notify()
}

// A watcher is a running stage, which looks at its holds again when poked.
type watcher interface{ poke() }

// watchers is the stages that share a Gate or a Breaker.
type watchers struct {
	mu   sync.Mutex
	list []watcher // never changed in place, so that notify can walk it unlocked
}

func (ws *watchers) add(w watcher) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.list = append(slices.Clip(ws.list), w)
}

func (ws *watchers) remove(w watcher) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.list = slices.DeleteFunc(slices.Clone(ws.list), func(other watcher) bool { return other == w })
}

func (ws *watchers) all() []watcher {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return ws.list
}

// notify takes each stage's lock, so the caller must hold none.
func (ws *watchers) notify() {
	for _, w := range ws.all() {
		w.poke()
	}
}
