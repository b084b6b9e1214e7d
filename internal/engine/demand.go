package engine

// Demand tells a source that leases its items how many more are of use now.
type Demand struct {
	// Room is the items that the idle workers would take, and one more, or a batch for each worker.
	// At 0 there is a backlog: items that were never called, and want only a worker.
	Room int
	// Capacity is the items in one call of each worker.
	Capacity int
	Paused   bool
	// Probing says that the stage's breaker lets only probes start. Room is then for the
	// one item of the next probe, and Attempts counts the attempts so far.
	Probing  bool
	Attempts int64
}

// Demand returns the demand at this moment.
func (e *Engine) Demand() Demand {
	e.update()
	workers, size := e.config.Workers, e.config.BatchSize
	if e.config.Adaptive && !e.config.Grouped {
		workers = min(workers, e.limitSum)
	}
	fresh := e.count[readyFresh] + e.count[readyFreed]
	spare := 1
	if size > 1 { // A worker that finds no full batch would start one that has lingered.
		spare = workers
	}
	d := Demand{Room: (max(workers-e.calls, 0)+spare)*size - min(e.runnable, fresh), Capacity: workers * size, Paused: e.paused}
	if !e.paused && e.allHeld() {
		d.Room, d.Probing, d.Attempts = 1-fresh, true, e.attempts
	}
	d.Room = max(min(d.Room, e.Free()), 0)
	return d
}
