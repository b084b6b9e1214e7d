package stage

import (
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
	g.stages.notify(nil)
}

// A watcher is a running stage. wake makes it look at its gate and its breaker again.
type watcher interface{ wake() }

// watchers is the stages that share a Gate or a Breaker.
type watchers struct{ set sync.Map }

func (ws *watchers) add(w watcher)    { ws.set.Store(w, w) }
func (ws *watchers) remove(w watcher) { ws.set.Delete(w) }

// notify wakes the stages, except one, which may be nil. That takes their locks, so
// the caller must hold none.
func (ws *watchers) notify(except watcher) {
	for w := range ws.set.Range {
		if w != except {
			w.(watcher).wake()
		}
	}
}
