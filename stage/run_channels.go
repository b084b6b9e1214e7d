package stage

import "github.com/retrypipe/retrypipe/internal/wakeup"

// intake sends the items of in through the port, until in is closed or the stage is
// cancelled. It receives an item only when there is room for it, except under Dedupe,
// where the item may be a replacement, which needs none.
func (r *run[In, Out]) intake(in <-chan In) {
	for done := r.ctx.Done(); r.config.Dedupe || r.awaitRoom(); {
		switch item, open := wakeup.Receive(in, done); {
		case !open:
			return
		case !r.config.Dedupe:
			// Submit may have taken the room. After a stop the item goes in all the same,
			// to come out as Canceled.
			r.awaitRoom()
			r.post(item, nil)
		case r.enter(r.ctx, item, nil, waitOrCancel) != nil:
			return
		}
	}
}

// output moves the results to the channel, and closes it after the last.
func (r *run[In, Out]) output() {
	defer close(r.out)
	for results := r.nextResults(0, 0); len(results) > 0; {
		// Block only right after a release: the reader may want the room of the
		// results that it has read before it reads another.
		r.out <- results[0]
		sent := 1 + r.offer(results[1:])
		results = r.nextResults(sent, 0)
	}
}

// offer sends results for as long as that does not block, and returns how many.
func (r *run[In, Out]) offer(results []Result[In, Out]) int {
	for i := range results {
		select {
		case r.out <- results[i]:
		default:
			return i
		}
	}
	return len(results)
}
