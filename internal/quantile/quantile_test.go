package quantile_test

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/internal/quantile"
)

func add(r *quantile.Recent, n int, d time.Duration) {
	for range n {
		r.Add(d)
	}
}

func TestTheFirstSamplesGiveTheExactPercentile(t *testing.T) {
	var r quantile.Recent
	require.Zero(t, r.P95())
	for n := 1; n < 200; n++ {
		r.Add(time.Duration(n))
		require.EqualValues(t, math.Ceil(float64(n)*95/100), r.P95(), "of 1 to %d", n)
	}
}

func TestAboutOneSampleInTwentyIsLonger(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var r quantile.Recent
	const samples = 100_000
	longer := 0
	for range samples {
		d := time.Duration(1e7 * math.Exp(random.NormFloat64()))
		if d > r.P95() {
			longer++
		}
		r.Add(d)
	}
	require.InDelta(t, 0.05, float64(longer)/samples, 0.005)
}

func TestItFollowsARiseAndAFallWheneverTheyCome(t *testing.T) {
	for before := range 400 {
		var r quantile.Recent
		add(&r, before, time.Millisecond)
		add(&r, 20, time.Second)
		require.Equal(t, time.Second, r.P95(), "a rise after %d", before)
		add(&r, 400, time.Millisecond)
		require.Equal(t, time.Millisecond, r.P95(), "a fall after %d", before)
	}
}

func BenchmarkAddAndP95(b *testing.B) {
	var samples [4096]time.Duration
	for i := range samples {
		samples[i] = rand.N(time.Second)
	}
	var r quantile.Recent
	for i := 0; b.Loop(); i++ {
		r.Add(samples[i%len(samples)])
		r.P95()
	}
}
