package main

import (
	"fmt"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/retrypipe/retrypipe/stage"
)

func init() { suites = append(suites, suite{"priority", 11, prioritySuite}) }

// prioritySuite fills a queue, and then lets its workers empty it.
func prioritySuite(h *harness) error {
	w := workload[int]{shape: clean, kind: ints}
	w.items = h.size(w.items)
	for _, levels := range []int{10, w.items} {
		priorityOf := func(item int) int { return item * 7919 % levels }
		ours := pool[int]{"retrypipe", func(w *workload[int], sink func(int)) error {
			var gate stage.Gate
			gate.Pause()
			s := newStage(w, func(c *stage.Config[int]) { c.Priority, c.Gate, c.MaxPending = priorityOf, &gate, w.items })
			return drainStage(s, produce(w.items, w.buffer, func(item int) int {
				if item == w.items-1 {
					gate.Resume()
				}
				return item
			}), sink)
		}}
		theirs := pool[int]{"controller-runtime", func(w *workload[int], sink func(int)) error {
			queue := priorityqueue.New[int]("") // With no name it keeps no metrics.
			for item := range w.items {
				queue.AddWithOpts(priorityqueue.AddOpts{Priority: new(priorityOf(item))}, item)
			}
			var left, workers sync.WaitGroup
			left.Add(w.items)
			for range w.workers {
				workers.Go(func() {
					for item, down := queue.Get(); !down; item, down = queue.Get() {
						sink(item) // It writes only the item's own count, so it needs no channel.
						queue.Done(item)
						left.Done()
					}
				})
			}
			left.Wait()
			queue.ShutDown()
			workers.Wait()
			return nil
		}}
		if err := h.compare(fmt.Sprintf("priority: %d items with %d priorities", w.items, levels), itemsPerSecond, w.timed(ours), w.timed(theirs)); err != nil {
			return err
		}
	}
	return nil
}
