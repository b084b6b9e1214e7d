package main

import (
	"fmt"
	"sync/atomic"

	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/retrypipe/retrypipe/stage"
)

// priority fills a queue, and then lets its workers empty it.
func priority() {
	w := ints(clean)
	for _, levels := range []int{10, w.items} {
		priorityOf := func(item int) int { return item * 7919 % levels }
		ours := func(w *workload[int], sink func(int)) {
			var gate stage.Gate
			gate.Pause()
			w.configure = func(c *config) { c.Priority, c.Gate, c.MaxPending = priorityOf, &gate, w.items }
			w.item = func(item int) int {
				if item == w.items-1 {
					gate.Resume()
				}
				return item
			}
			startedStage(w, sink)
		}
		theirs := func(w *workload[int], sink func(int)) {
			queue := priorityqueue.New[int]("") // With no name it keeps no metrics.
			for item := range w.items {
				queue.AddWithOpts(priorityqueue.AddOpts{Priority: new(priorityOf(item))}, item)
			}
			var done atomic.Int64
			together(workers, func() {
				for item, down := queue.Get(); !down; item, down = queue.Get() {
					sink(item) // It writes only the item's own count, so it needs no channel.
					queue.Done(item)
					if done.Add(1) == int64(w.items) {
						queue.ShutDown()
					}
				}
			})
		}
		compare(fmt.Sprintf("%d items with %d priorities", w.items, levels), speed, w.timed("retrypipe", ours), w.timed("controller-runtime", theirs))
	}
}
