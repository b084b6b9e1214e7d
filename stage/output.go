package stage

// outputBuffer returns the capacity of the results channel. A result in it
// counts towards the window but not towards MaxPending, since nothing tells the
// stage when it is read. So where MaxPending is the tighter limit, there is none.
func (e *engine[In, Out]) outputBuffer() int {
	if e.maxPending <= minWindow {
		return 0
	}
	return minWindow / 2
}

// output moves results from the engine to the channel, many for each taking of
// the lock, until the last is sent.
func (r *run[In, Out]) output() {
	e := &r.engine
	var batch []Result[In, Out]
	next, released := 0, 0 // indexes in batch
	for {
		r.lock()
		e.held -= next - released
		e.unsent -= next - released
		if released = next; next == len(batch) {
			clear(batch)
			batch, e.results = e.results, batch[:0]
			next, released = 0, 0
		}
		done := e.done()
		r.outputIdle = len(batch) == 0 && !done
		r.unlock()

		switch {
		case done:
			return
		case len(batch) == 0:
			<-r.wakeOutput
		default:
			// Block only right after a release: the reader may want the room
			// of the results that it has read before it reads another.
			r.out <- batch[next]
			next++
			next += offer(r.out, batch[next:])
		}
	}
}

// offer sends values for as long as that does not block, and returns how many.
func offer[T any](out chan<- T, values []T) int {
	for i := range values {
		select {
		case out <- values[i]:
		default:
			return i
		}
	}
	return len(values)
}
