package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"gonum.org/v1/plot/plotter"

	"github.com/retrypipe/retrypipe/strategy"
)

const (
	chartWidth, chartHeight = 620, 300
	// An axis turns logarithmic when one strategy takes this many times as long as the median.
	wideRatio = 8
)

func finish(r result) float64 { return r.Finish.Mean }

// timeRange returns the least and the greatest of one of the results' times, and whether they need a log scale.
func timeRange(results []result, seconds func(result) float64) (low, high float64, wide bool) {
	var times []float64
	for _, r := range results {
		times = append(times, seconds(r))
	}
	slices.Sort(times)
	last := len(times) - 1
	return times[0], times[last], times[0] > 0 && times[last] > wideRatio*times[last/2]
}

func loadChart(results []result) ([]byte, error) {
	p := newPlot("Time (s)", "Load (calls/s)")
	p.Title.Text = "Load on the server over time"
	var legend []legendEntry
	for i, r := range results {
		line := &plotter.Line{LineStyle: lineStyle(i)}
		for step, load := range append(slices.Clip(r.Load), 0) {
			line.XYs = append(line.XYs, plotter.XY{X: (float64(step) + 0.5) * r.LoadStep.Seconds(), Y: load})
		}
		p.Add(line)
		legend = append(legend, legendEntry{r.backoff.String(), line})
	}
	if _, _, wide := timeRange(results, finish); wide {
		fitLog(&p.X, p.X.Min, p.X.Max)
	} else {
		p.X.Min = 0
	}
	fit(&p.Y)
	return render(p, chartWidth, chartHeight, legend)
}

func tradeOffChart(s *settings, results []result) ([]byte, error) {
	label, completion := "Time until the last client is done (s)", finish
	// Where clients keep arriving, the last is done at much the same time under any strategy.
	served := !slices.ContainsFunc(results, func(r result) bool { return r.P99.Trials == 0 })
	if span := s.flags.Lookup("duration"); served && span != nil && span.Value.String() != "0s" {
		label, completion = "Time to success, 99th percentile (s)", func(r result) float64 { return r.P99.Mean }
	}
	p := newPlot(label, "Calls in one trial")
	p.Title.Text = "Calls against completion time: lower left is better"
	var legend []legendEntry
	for i, r := range results {
		mark := &plotter.Scatter{XYs: plotter.XYs{{X: completion(r), Y: r.Calls.Mean}}, GlyphStyle: markStyle(i)}
		p.Add(mark)
		name := r.backoff.String()
		if r.SuccessRate.Mean < 1 { // giving up is a cheap way to the lower left
			name += fmt.Sprintf(": %.1f%% succeed", math.Floor(1000*r.SuccessRate.Mean)/10)
		}
		legend = append(legend, legendEntry{name, mark})
	}
	if low, high, wide := timeRange(results, completion); wide {
		fitLog(&p.X, low/2.1, high*1.6)
	} else {
		fit(&p.X)
	}
	fit(&p.Y)
	return render(p, chartWidth, chartHeight, legend)
}

// delayChart shows the median of the i-th strategy's delays, in a band from the 5th to the 95th percentile.
func delayChart(i int, backoff strategy.Backoff, maxAttempts int) ([]byte, error) {
	const samples, mostRetries = 1000, 12
	retries := min(max(maxAttempts-1, 1), mostRetries)
	var low, median, high plotter.XYs
	previous, random := make([]time.Duration, samples), strategy.Seeded(1)
	for n := 1; n <= retries; n++ {
		var overflow error
		for j := range previous {
			var err error
			previous[j], err = backoff.Delay(strategy.Attempt{Number: n, Previous: previous[j], Rand: random})
			overflow = cmp.Or(overflow, err)
		}
		if overflow != nil {
			break
		}
		slices.Sort(previous)
		at := func(percent int) plotter.XY {
			return plotter.XY{X: float64(n), Y: previous[samples*percent/100].Seconds()}
		}
		low, median, high = append(low, at(5)), append(median, at(50)), append(high, at(95))
	}

	p := newPlot("Failed attempt (number)", "Delay (s)")
	if len(median) > 0 {
		tint := palette[i%len(palette)]
		tint.A = 0x40
		slices.Reverse(high)
		dots := markStyle(i)
		dots.Radius = 2.5
		p.Add(&plotter.Polygon{XYs: []plotter.XYs{append(low, high...)}, Color: tint},
			&plotter.Line{XYs: median, LineStyle: lineStyle(i)}, &plotter.Scatter{XYs: median, GlyphStyle: dots})
	}
	p.X.Min, p.X.Max = 0, float64(max(retries, 4)) // at least four, so that the ticks are whole numbers
	fit(&p.Y)
	return render(p, chartWidth/2, chartHeight*2/3, nil)
}
