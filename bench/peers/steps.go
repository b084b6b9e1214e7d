package main

import (
	"context"
	"fmt"

	"github.com/destel/rill"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

type intStream = pipeline.Stream[int]

func init() {
	suites = append(suites, suite{"acks", 20, acks}, suite{"steps", 20, steps})
}

// counted returns the numbers below n.
func counted(n int) intStream {
	return pipeline.From(func(yield func(int) bool) {
		for i := range n {
			if !yield(i) {
				return
			}
		}
	})
}

// built returns the pool that runs the pipeline that build makes.
func built(name string, build func(*workload[int], intStream) intStream) pool[int] {
	return pool[int]{name, func(w *workload[int], sink func(int)) error {
		return build(w, counted(w.items)).ForEach(context.Background(), func(_ context.Context, item int) error {
			sink(item)
			return nil
		})
	}}
}

// acks shows what tracking costs. A ratio of 1.25 means 0.8 of the rate without it.
func acks(h *harness) error {
	done := func(context.Context, []int) error { return nil }
	own, cancel := context.WithCancel(context.Background())
	defer cancel()
	ack := func(s intStream) intStream { return s.Ack(pipeline.Acks[int]{Done: done}) }
	weigh := func(s intStream) intStream { return s.MaxWeight(64<<20, func(int) int { return 100 }) }
	commit := func(s intStream) intStream {
		return s.Commit(pipeline.Commits[int]{Save: func(context.Context, int) error { return nil }})
	}
	variant := func(name string, track func(intStream) intStream, settings ...func(*stage.Config[int])) pool[int] {
		return built(name, func(w *workload[int], s intStream) intStream {
			return pipeline.Then(track(s), newStage(w, settings...))
		})
	}
	variants := []pool[int]{
		variant("no tracking", func(s intStream) intStream { return s }),
		variant("Commit", commit),
		variant("Commit, NoBreaker", commit, func(c *stage.Config[int]) { c.Breaker = stage.NoBreaker }),
		variant("Ack", ack),
		variant("MaxWeight", weigh),
		variant("Ack, MaxWeight", func(s intStream) intStream { return weigh(ack(s)) }),
		variant("Ack with Context", func(s intStream) intStream {
			return s.Ack(pipeline.Acks[int]{Done: done, Context: func(int) context.Context { return own }})
		}),
	}
	for _, load := range []struct {
		name string
		shape
	}{{"flaky", flaky}, {"clean", clean}} {
		w := workload[int]{shape: load.shape, kind: ints}
		w.items = h.size(w.items)
		var contenders []contender
		for _, p := range variants {
			contenders = append(contenders, contender{p.name, func() ([]float64, error) {
				return cost(w.items, func() error { return w.check(p) })
			}})
		}
		if err := h.compare("acks: "+load.name+", for each value", costPerCall, contenders...); err != nil {
			return err
		}
	}
	return nil
}

type rillStream = <-chan rill.Try[int]

// inRill returns the pool that runs the rill pipeline that build makes.
func inRill(build func(*workload[int], rillStream) rillStream) pool[int] {
	return pool[int]{"rill", func(w *workload[int], sink func(int)) error {
		source := produce(w.items, w.buffer, func(i int) rill.Try[int] { return rill.Try[int]{Value: i} })
		return rill.ForEach(build(w, source), 1, func(item int) error {
			sink(item)
			return nil
		})
	}}
}

// steps times a pipeline's own steps beside rill's, with no failures.
func steps(h *harness) error {
	same, all := func(n int) int { return n }, func(int) bool { return true }
	isEven, isOdd := func(n int) bool { return n%2 == 0 }, func(n int) bool { return n%2 == 1 }
	then := func(w *workload[int], s intStream) intStream { return pipeline.Then(s, newStage(w)) }
	call := func(w *workload[int], s rillStream) rillStream {
		return rill.Map(s, w.workers, func(n int) (int, error) { return w.call(n, 1) })
	}
	filter := func(s rillStream, keep func(int) bool) rillStream {
		return rill.Filter(s, 1, func(n int) (bool, error) { return keep(n), nil })
	}
	type comparison struct {
		title  string
		ours   func(*workload[int], intStream) intStream
		theirs func(*workload[int], rillStream) rillStream
	}
	comparisons := []comparison{
		{"one stage", then, call},
		{"three stages",
			func(w *workload[int], s intStream) intStream { return then(w, then(w, then(w, s))) },
			func(w *workload[int], s rillStream) rillStream { return call(w, call(w, call(w, s))) }},
		{"two stages with Map and Filter between them",
			func(w *workload[int], s intStream) intStream {
				return then(w, pipeline.Filter(pipeline.Map(then(w, s), same), all))
			},
			func(w *workload[int], s rillStream) rillStream {
				return call(w, filter(rill.Map(call(w, s), 1, func(n int) (int, error) { return n, nil }), all))
			}},
		{"Merge",
			func(_ *workload[int], s intStream) intStream { return pipeline.Merge(s, counted(0)) },
			func(_ *workload[int], s rillStream) rillStream { return rill.Merge(s, rill.FromSlice[int](nil, nil)) }},
		{"Fork, with a Filter in each of two branches",
			func(_ *workload[int], s intStream) intStream {
				return pipeline.Fork(s,
					func(s intStream) intStream { return pipeline.Filter(s, isEven) },
					func(s intStream) intStream { return pipeline.Filter(s, isOdd) })
			},
			func(_ *workload[int], s rillStream) rillStream {
				a, b := rill.Tee(s)
				return rill.Merge(filter(a, isEven), filter(b, isOdd))
			}},
	}
	for _, size := range []int{10, 500} {
		comparisons = append(comparisons, comparison{fmt.Sprint("chunks of ", size, ", taken apart again"),
			func(_ *workload[int], s intStream) intStream {
				chunks := pipeline.Chunk(s, pipeline.Chunking{Size: size, Linger: 100 * ms})
				return pipeline.FlatMap(chunks, func(chunk []int) []int { return chunk })
			},
			func(_ *workload[int], s rillStream) rillStream { return rill.Unbatch(rill.Batch(s, size, 100*ms)) }})
	}

	w := workload[int]{shape: clean, kind: ints}
	w.items = h.size(w.items)
	few := w // rill needs no more for a steady figure.
	few.items = h.size(200_000)
	for _, c := range comparisons {
		if err := h.compare("steps: "+c.title, itemsPerSecond, w.timed(built("retrypipe", c.ours)), few.timed(inRill(c.theirs))); err != nil {
			return err
		}
	}

	w.items, w.buffer = 10, 10
	short := func(p pool[int]) contender {
		return repeated(p.name, h.size(2000), func() error { return w.check(p) })
	}
	return h.compare("steps: one stage, and 10 items in all", costPerCall, short(built("retrypipe", then)), short(inRill(call)))
}
