package bench

import (
	"context"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/stage"
)

func BenchmarkMap(b *testing.B) {
	for _, size := range []int{10, 1000, 1_000_000} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			b.ReportAllocs()
			items := make([]int, size)
			for b.Loop() {
				if _, err := stage.Map(context.Background(), items, succeed, stage.Config[int]{Workers: workers}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkCall(b *testing.B) {
	for name, ctx := range map[string]context.Context{"background": context.Background(), "cancellable": b.Context()} {
		for _, callersPerCore := range []int{0, 32} {
			b.Run(name+"/"+strconv.Itoa(callersPerCore), func(b *testing.B) {
				b.ReportAllocs()
				s := stage.Retry(succeed[int], stage.Config[int]{Workers: workers})
				require.NoError(b, s.Open(b.Context()))
				defer s.Close()
				callWhile := func(more func() bool) {
					for more() {
						if _, err := s.Call(ctx, 1); err != nil {
							b.Error(err)
						}
					}
				}
				if callersPerCore == 0 {
					callWhile(b.Loop)
					return
				}
				b.SetParallelism(callersPerCore)
				b.RunParallel(func(pb *testing.PB) { callWhile(pb.Next) })
			})
		}
	}
}
