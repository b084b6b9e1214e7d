package main

import (
	"cmp"
	"math"
	"slices"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"

	"github.com/retrypipe/retrypipe/bench/sim"
	"github.com/retrypipe/retrypipe/strategy"
)

const (
	// A chart is narrow, so that its text can still be read on a phone.
	chartWidth, chartHeight = 400, 280
	// An axis turns logarithmic when one strategy's value is this many times the median.
	wideRatio = 8
)

func finish(r result) float64 { return r.Finish.Mean }

// valueRange returns the least and the greatest of one measure, and whether they need a log scale.
func valueRange(results []result, measure func(result) float64) (low, high float64, wide bool) {
	var values []float64
	for _, r := range results {
		values = append(values, measure(r))
	}
	slices.Sort(values)
	last := len(values) - 1
	return values[0], values[last], values[0] > 0 && values[last] > wideRatio*values[last/2]
}

func losesItems(r result) bool { return r.SuccessRate.Mean < 1 }

// legendName gives the share delivered beside each name, if any candidate loses items.
func legendName(r result, all []result) string {
	if !slices.ContainsFunc(all, losesItems) {
		return r.label
	}
	return percent(r.SuccessRate.Mean) + " delivered: " + r.label
}

func mainChart(e *experiment) []byte {
	if e.scenario.isBackend {
		return limitChart(e)
	}
	return tradeOffChart(e)
}

// loadChart puts the items delivered above the load, because alone a low load would make giving up look good.
func loadChart(e *experiment) []byte {
	delivered, load := newPlot("Time (s)", "Delivered (%)"), newPlot("Time (s)", "Load (calls/s)")
	delivered.Title.Text, load.Title.Text = "Items delivered so far: higher is better", "The load that this put on the server"
	var legend []legendEntry
	start, end := math.Inf(1), 0.0
	for i, r := range e.results {
		line := &plotter.Line{LineStyle: lineStyle(i)}
		for step, calls := range append(slices.Clip(r.Load), 0) {
			line.XYs = append(line.XYs, plotter.XY{X: (float64(step) + 0.5) * r.LoadStep.Seconds(), Y: calls})
		}
		load.Add(line)
		legend = append(legend, legendEntry{legendName(r, e.results), line})
		start, end = min(start, line.XYs[0].X), max(end, load.X.Max, finish(r))
	}
	for i, r := range e.results {
		line := &plotter.Line{LineStyle: lineStyle(i), XYs: plotter.XYs{{X: start}}}
		for _, p := range r.Delivered {
			line.XYs = append(line.XYs, plotter.XY{X: p.At.Seconds(), Y: 100 * p.Value})
		}
		last := line.XYs[len(line.XYs)-1]
		line.XYs = append(line.XYs, plotter.XY{X: max(end, last.X), Y: last.Y})
		delivered.Add(line)
	}
	_, _, wide := valueRange(e.results, finish)
	for _, p := range []*plot.Plot{delivered, load} {
		p.X.Min, p.X.Max = 0, end
		if wide {
			fitLog(&p.X, start, end)
		}
	}
	delivered.Y.Min, delivered.Y.Max = 0, 104
	fit(&load.Y)
	return render(chartWidth, chartHeight*3/4, legend, delivered, load)
}

// tradeOffChart shows calls against time only if every candidate delivers every item. Giving up saves both, so
// otherwise it shows the items delivered against the calls.
func tradeOffChart(e *experiment) []byte {
	calls := func(r result) float64 { return r.Calls.Mean }
	x, y := finish, calls
	p := newPlot("Time until the last client is done (s)", "Calls in one trial")
	p.Title.Text = "All deliver every item, so lower left is better"
	lossy := slices.ContainsFunc(e.results, losesItems)
	switch {
	case lossy:
		x, y = calls, func(r result) float64 { return 100 * r.SuccessRate.Mean }
		p.X.Label.Text, p.Y.Label.Text = "Calls in one trial", "Items delivered (%)"
		p.Title.Text = "Higher is better; at the same height, further left"
	case e.model.steadyArrivals: // the last client is then done at much the same time under any strategy
		x, p.X.Label.Text = func(r result) float64 { return r.P99.Mean }, "Time to success, 99th percentile (s)"
	}
	var legend []legendEntry
	for i, r := range e.results {
		mark := &plotter.Scatter{XYs: plotter.XYs{{X: x(r), Y: y(r)}}, GlyphStyle: markStyle(i)}
		p.Add(mark)
		legend = append(legend, legendEntry{legendName(r, e.results), mark})
	}
	if low, high, wide := valueRange(e.results, x); wide {
		fitLog(&p.X, low/2.1, high*1.6)
	} else {
		fit(&p.X)
	}
	if lossy {
		worstLoss := max(100-p.Y.Min, 0.001)
		p.Y.Min, p.Y.Max = max(100-1.15*worstLoss, 0), 100+0.04*worstLoss
	} else {
		fit(&p.Y)
	}
	return render(chartWidth, chartHeight, legend, p)
}

// limitChart shows the stage's limit on calls at once in the first trial, and the capacity if the scenario has one.
func limitChart(e *experiment) []byte {
	p := newPlot("Time (s)", "Calls at once")
	p.Title.Text = "The stage's limit, in one trial"
	var legend []legendEntry
	addSteps := func(name string, points []sim.Point, line *plotter.Line) {
		line.StepStyle = plotter.PostStep
		for _, point := range points {
			line.XYs = append(line.XYs, plotter.XY{X: point.At.Seconds(), Y: point.Value})
		}
		p.Add(line)
		legend = append(legend, legendEntry{name, line})
	}
	capacity := e.results[0].Capacity
	if capacity != nil {
		p.Title.Text = "The limit against the capacity, in one trial: closer is better"
		line := &plotter.Line{LineStyle: lineStyle(0)}
		line.Color, line.Width = capacityColor, 4
		addSteps("the capacity", capacity, line)
	}
	for i, r := range e.results {
		addSteps("the limit, with "+r.label, r.Limit, &plotter.Line{LineStyle: lineStyle(i)})
	}
	if capacity != nil {
		p.X.Max = capacity[len(capacity)-1].At.Seconds()
	} else {
		fit(&p.X)
	}
	fit(&p.Y)
	return render(chartWidth, chartHeight, legend, p)
}

// delayChart shows the median of the i-th strategy's delays, in a band from the 5th to the 95th percentile.
func delayChart(i int, backoff strategy.Backoff, maxAttempts int) []byte {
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
	return render(chartWidth*3/4, chartHeight*2/3, nil, p)
}
