package pipeline_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/pipeline"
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
