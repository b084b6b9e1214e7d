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

// BenchmarkHeldGroups times 100 groups beside others that a server's hint holds back, or
// their own breaker.
func BenchmarkHeldGroups(b *testing.B) {
	hint, open := strategy.RetryAfter(errFlaky, 10*time.Minute), &stage.BreakerConfig{Threshold: 1, Cooldown: 10 * time.Minute}
	for _, c := range []struct {
		by      string
		held    int
		err     error
		breaker *stage.BreakerConfig
	}{
		{"hint", 0, hint, nil}, {"hint", 100_000, hint, nil}, {"hint", 1_000_000, hint, nil},
		{"breaker", 0, errFlaky, open}, {"breaker", 100_000, errFlaky, open}, {"breaker", 1_000_000, errFlaky, open},
	} {
		b.Run(fmt.Sprint(c.by, "/", c.held), func(b *testing.B) {
			free, held, later := names(100), c.held, c.err
			s := stage.Retry(func(_ context.Context, item int) (int, error) {
				if item < 0 {
					return 0, later
				}
				return item, nil
			}, stage.Config[int]{Workers: workers, MaxPending: held + stage.DefaultMaxPending, Group: stage.Grouping[int]{Breaker: c.breaker, Of: func(item int) string {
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
			for stats := s.Stats(); stats.Attempts < int64(held) || stats.Running > 0; stats = s.Stats() {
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
