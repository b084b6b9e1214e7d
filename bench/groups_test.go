package bench

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// BenchmarkHeldGroups times 100 groups beside others that a server's hint holds back.
func BenchmarkHeldGroups(b *testing.B) {
	for _, held := range []int{0, 100_000, 1_000_000} {
		b.Run(fmt.Sprint(held), func(b *testing.B) {
			free, later := names(100), strategy.RetryAfter(errFlaky, 10*time.Minute)
			s := stage.Retry(func(_ context.Context, item int) (int, error) {
				if item < 0 {
					return 0, later
				}
				return item, nil
			}, stage.Config[int]{Workers: workers, MaxPending: held + stage.DefaultMaxPending, Group: stage.Grouping[int]{Of: func(item int) string {
				if item < 0 {
					return strconv.Itoa(item)
				}
				return free(item)
			}}})
			in := make(chan int, buffer)
			results, err := s.Start(b.Context(), in)
			require.NoError(b, err)
			defer s.Close()
			for i := range held {
				in <- -1 - i
			}
			for s.Stats().Waiting < held {
				time.Sleep(time.Millisecond)
			}

			b.ResetTimer()
			go func() {
				for i := range b.N {
					in <- i
				}
			}()
			for range b.N {
				if r := <-results; r.Err != nil {
					b.Fatal(r.Err)
				}
			}
			b.StopTimer()
			reportRate(b)
		})
	}
}
