package alarm_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retrypipe/retrypipe/internal/alarm"
	_ "github.com/retrypipe/retrypipe/internal/seeded"
)

type key struct{}

func TestATimeoutBehavesAsTheStandardOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			outer, cancel := context.WithTimeoutCause(context.WithValue(context.Background(), key{}, 7),
				rapid.SampledFrom([]time.Duration{time.Second, time.Hour}).Draw(t, "outer limit"), errors.New("outer"))
			defer cancel()
			want, end := context.WithTimeout(outer, 2*time.Second)
			defer end()
			got := alarm.WithTimeout(outer, nil, 2*time.Second)
			defer got.End()

			// Each ending comes alone: of two that nobody saw, either may be reported.
			endings := []func(){func() { time.Sleep(time.Second) }, func() { time.Sleep(2 * time.Second) }, cancel, func() { end(); got.End() }}
			looks := []func(context.Context) any{
				func(ctx context.Context) any { return ctx.Err() },
				func(ctx context.Context) any { return context.Cause(ctx) },
				func(ctx context.Context) any { return ctx.Value(key{}) },
				func(ctx context.Context) any { deadline, _ := ctx.Deadline(); return deadline },
				func(ctx context.Context) any {
					child, stop := context.WithCancel(ctx)
					defer stop()
					return child.Err()
				},
			}
			compare := func() {
				for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(looks)-1), 0, 3).Draw(t, "looks") {
					require.Equal(t, looks[i](want), looks[i](got))
				}
			}
			compare()
			endings[rapid.IntRange(0, len(endings)-1).Draw(t, "ending")]()
			synctest.Wait()
			compare()
		})
	})
}
