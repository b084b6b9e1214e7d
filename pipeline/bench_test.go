package pipeline_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

// BenchmarkShortPipeline times the start and the end of a pipeline.
func BenchmarkShortPipeline(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		require.NoError(b, pipeline.Then(counting(10, new(0)), refusing(config{}, 0)).Drain(b.Context()))
	}
}

// BenchmarkStep times each step with no stage. bench/peers has whole pipelines.
func BenchmarkStep(b *testing.B) {
	chunks := func(size int) func(ints) ints {
		return func(s ints) ints {
			return pipeline.FlatMap(pipeline.Chunk(s, pipeline.Chunking{Size: size}), func(chunk []int) []int { return chunk })
		}
	}
	withContext := func(s ints) ints {
		own := b.Context()
		return s.Ack(pipeline.Acks[int]{Done: func(context.Context, []int) error { return nil }, Context: func(int) context.Context { return own }})
	}
	for _, step := range []struct {
		name string
		add  func(ints) ints
	}{
		{"none", unchanged},
		{"Map", func(s ints) ints { return pipeline.Map(s, itself) }},
		{"Merge", func(s ints) ints { return pipeline.Merge(s) }},
		{"Fork", func(s ints) ints { return pipeline.Fork(s, unchanged, unchanged) }},
		{"Chunk10", chunks(10)},
		{"Chunk500", chunks(500)},
		{"Commit", func(s ints) ints {
			return s.Commit(pipeline.Commits[int]{Save: func(context.Context, int) error { return nil }})
		}},
		{"Ack", func(s ints) ints {
			return s.Ack(pipeline.Acks[int]{Done: func(context.Context, []int) error { return nil }})
		}},
		{"AckWithContext", withContext},
		{"ForkWithContext", func(s ints) ints { return pipeline.Fork(withContext(s), unchanged, unchanged) }},
		{"MergeWithContext", func(s ints) ints { return pipeline.Merge(withContext(s)) }},
		{"MaxWeight", func(s ints) ints { return s.MaxWeight(1000, nil) }},
	} {
		b.Run(step.name, func(b *testing.B) {
			b.ReportAllocs()
			require.NoError(b, step.add(counting(b.N, new(0))).Drain(b.Context()))
		})
	}
}

// BenchmarkReceive reports how busy a queue that answers at once keeps 64 workers with calls of 2 ms.
func BenchmarkReceive(b *testing.B) {
	for _, maxBatch := range []int{0, 10} {
		b.Run(fmt.Sprint("MaxBatch=", maxBatch), func(b *testing.B) {
			left, empty := b.N, make(chan struct{})
			answer := func(context.Context, []int) error { return nil }
			q := pipeline.Queue[int]{Done: answer, Extend: answer, Lease: 30 * time.Second, MaxBatch: maxBatch}
			q.Receive = func(_ context.Context, n int) ([]int, error) {
				n = min(n, left)
				if left -= n; left == 0 {
					close(empty)
				}
				return make([]int, n), nil
			}
			var busy atomic.Int64
			calls := stage.Retry(func(_ context.Context, n int) (int, error) {
				began := time.Now()
				time.Sleep(2 * time.Millisecond)
				busy.Add(int64(time.Since(began)))
				return n, nil
			}, config{Workers: 64})
			require.NoError(b, pipeline.Then(pipeline.Receive(q), calls).Until(empty).Drain(b.Context()))
			b.ReportMetric(100*float64(busy.Load())/64/float64(b.Elapsed()), "%busy")
		})
	}
}
