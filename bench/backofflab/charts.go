package main

import (
	"cmp"
	"math"
	"slices"
	"time"

	"gonum.org/v1/plot/plotter"

	"github.com/retrypipe/retrypipe/strategy"
)

const (
	chartWidth, chartHeight = 620, 300
	// An axis turns logarithmic when one strategy takes this many times as long as another.
	wideRatio = 8
)

// finishRange returns the earliest and the latest of the results' completion times, and whether they are far apart.
func finishRange(results []result) (low, high float64, wide bool) {
	low = math.Inf(1)
	for _, r := range results {
		low, high = min(low, r.Finish.Mean), max(high, r.Finish.Mean)
	}
	return low, high, low > 0 && high > wideRatio*low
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
	if _, _, wide := finishRange(results); wide {
		fitLog(&p.X, p.X.Min, p.X.Max)
	} else {
		p.X.Min = 0
	}
	fit(&p.Y)
	return render(p, chartWidth, chartHeight, legend)
}

func tradeOffChart(results []result) ([]byte, error) {
	p := newPlot("Time until the last client is done (s)", "Calls in one trial")
	p.Title.Text = "Calls against completion time: lower left is better"
	var legend []legendEntry
	for i, r := range results {
		mark := &plotter.Scatter{XYs: plotter.XYs{{X: r.Finish.Mean, Y: r.Calls.Mean}}, GlyphStyle: markStyle(i)}
		p.Add(mark)
		name := r.backoff.String()
		if r.SuccessRate.Mean < 1 { // giving up is a cheap way to the lower left
			name += ": " + cell(r.SuccessRate, 100) + "% succeed"
		}
		legend = append(legend, legendEntry{name, mark})
	}
	if low, high, wide := finishRange(results); wide {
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
		dots.Radius = 3
		p.Add(&plotter.Polygon{XYs: []plotter.XYs{append(low, high...)}, Color: tint},
			&plotter.Line{XYs: median, LineStyle: lineStyle(i)}, &plotter.Scatter{XYs: median, GlyphStyle: dots})
	}
	p.X.Min, p.X.Max = 0, float64(max(retries, 4)) // at least four, so that the ticks are whole numbers
	fit(&p.Y)
	return render(p, chartWidth/2, chartHeight*2/3, nil)
}
