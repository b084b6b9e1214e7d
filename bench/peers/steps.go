package main

import (
	"context"

	"github.com/destel/rill"

	"github.com/retrypipe/retrypipe/pipeline"
)

type (
	intStream = pipeline.Stream[int]
	intRill   = rillStream[int]
)

// acks shows what tracking costs. A ratio of 1.25 means 0.8 of the rate without it.
func acks() {
	acked := pipeline.Acks[int]{Done: func(context.Context, []int) error { return nil }}
	saved := pipeline.Commits[int]{Save: func(context.Context, int) error { return nil }}
	on := func(title string, w *workload[int]) {
		tracked := func(name string, track func(intStream) intStream) contender {
			return w.timed(name, inPipeline(func(s intStream) intStream { return w.then(track(s)) }))
		}
		compare(title, speed, tracked("no tracking", same),
			tracked("Ack", func(s intStream) intStream { return s.Ack(acked) }),
			tracked("Commit", func(s intStream) intStream { return s.Commit(saved) }),
			tracked("MaxWeight", func(s intStream) intStream { return s.MaxWeight(64<<20, func(int) int { return 100 }) }))
	}
	on("flaky", ints(flaky))
	on("clean", ints(clean))
}

// steps times a pipeline's own steps beside rill's, with no failures.
func steps() {
	w := ints(clean)
	few, ten := w.resized(scaled(200_000)), w.resized(10) // rill needs no more than few for a steady figure.
	versus := func(title string, ours func(intStream) intStream, theirs func(intRill) intRill) {
		compare(title, speed, w.timed("retrypipe", inPipeline(ours)), few.timed("rill", inRill(theirs)))
	}
	call := func(s intRill) intRill { return rill.Map(s, workers, func(n int) (int, error) { return w.call(n, 1) }) }
	ourHalf := func(parity int) func(intStream) intStream {
		return func(s intStream) intStream { return pipeline.Filter(s, func(n int) bool { return n%2 == parity }) }
	}
	theirHalf := func(s intRill, parity int) intRill {
		return rill.Filter(s, 1, func(n int) (bool, error) { return n%2 == parity, nil })
	}

	versus("one stage", w.then, call)
	versus("three stages", inARow(3, w.then), inARow(3, call))
	versus("Merge",
		func(s intStream) intStream { return pipeline.Merge(s, pipeline.From(func(func(int) bool) {})) },
		func(s intRill) intRill { return rill.Merge(s, rill.FromSlice[int](nil, nil)) })
	versus("Fork, with a Filter in each of two branches",
		func(s intStream) intStream { return pipeline.Fork(s, ourHalf(0), ourHalf(1)) },
		func(s intRill) intRill {
			a, b := rill.Tee(s)
			return rill.Merge(theirHalf(a, 0), theirHalf(b, 1))
		})
	versus("chunks of 500, taken apart again",
		func(s intStream) intStream {
			return pipeline.FlatMap(pipeline.Chunk(s, pipeline.Chunking{Size: 500, Linger: 100 * ms}), same[[]int])
		},
		func(s intRill) intRill { return rill.Unbatch(rill.Batch(s, 500, 100*ms)) })
	compare("one stage, and 10 items in all", speed,
		repeated("retrypipe", scaled(2000), ten.items, func() { ten.run(inPipeline(w.then)) }),
		repeated("rill", scaled(2000), ten.items, func() { ten.run(inRill(call)) }))
}
