package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/retrypipe/retrypipe/bench/sim"
)

// column is one measure, as the table, the page and the JSON show it.
type column struct {
	key, heading string
	scale        float64 // from the JSON's unit to the table's
	of           func(result) sim.Estimate
}

var columns = []column{
	{"success_rate", "success %", 100, func(r result) sim.Estimate { return r.SuccessRate }},
	{"calls", "calls", 1, func(r result) sim.Estimate { return r.Calls }},
	{"calls_per_success", "per success", 1, func(r result) sim.Estimate { return r.CallsPerSuccess }},
	{"peak_calls_per_second", "peak calls/s", 1, func(r result) sim.Estimate { return r.PeakLoad }},
	{"p50_seconds", "p50 s", 1, func(r result) sim.Estimate { return r.P50 }},
	{"p99_seconds", "p99 s", 1, func(r result) sim.Estimate { return r.P99 }},
	{"finish_seconds", "last done s", 1, func(r result) sim.Estimate { return r.Finish }},
	{"recovered_rate", "recovered %", 100, func(r result) sim.Estimate { return r.Recovered }},
	{"recovery_seconds", "recovery s", 1, func(r result) sim.Estimate { return r.Recovery }},
}

// backendColumns come first in a backend scenario.
var backendColumns = []column{
	{"goodput", "goodput %", 100, func(r result) sim.Estimate { return r.Goodput }},
	{"refused_rate", "refused %", 100, func(r result) sim.Estimate { return r.Refused }},
	{"slowdown", "slowdown", 1, func(r result) sim.Estimate { return r.Slowdown }},
}

func (e *experiment) columns() []column {
	if e.scenario.isBackend {
		return slices.Concat(backendColumns, columns)
	}
	return columns
}

const tableNote = "Means over the trials, ± their 95% confidence interval. p50 and p99 are times to success."

// table returns a row of headings, then a row for each result. It leaves out the measures that none has.
func table(e *experiment) [][]string {
	results, rows := e.results, [][]string{{"strategy"}}
	for _, r := range results {
		rows = append(rows, []string{r.label})
	}
	for _, c := range e.columns() {
		if !slices.ContainsFunc(results, func(r result) bool { return c.of(r).Trials > 0 }) {
			continue
		}
		rows[0] = append(rows[0], c.heading)
		for i, r := range results {
			rows[i+1] = append(rows[i+1], cell(c.of(r), c.scale))
		}
	}
	return rows
}

// cell gives three significant digits, or four for a percentage, and the margin unless it rounds to nothing.
func cell(e sim.Estimate, scale float64) string {
	if e.Trials == 0 {
		return "-"
	}
	mean, margin, decimals := e.Mean*scale, e.Margin*scale, 0
	switch {
	case scale != 1 && mean != math.Trunc(mean):
		decimals = 2
		if mean < 100 {
			mean = min(mean, 99.99) // a loss must not show as 100.00
		}
	case scale == 1 && mean > 0:
		decimals = min(max(2-int(math.Floor(math.Log10(mean))), 0), 4)
	}
	if margin < math.Pow10(-decimals)/2 {
		return fmt.Sprintf("%.*f", decimals, mean)
	}
	return fmt.Sprintf("%.*f ±%.*f", decimals, mean, decimals, margin)
}

// percent gives a share as the table does, without trailing zeros.
func percent(share float64) string {
	return strings.TrimSuffix(cell(sim.Estimate{Mean: share, Trials: 1}, 100), ".00") + "%"
}

func threeDigits(x float64) float64 {
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", x), 64) // cannot fail on a formatted number
	return rounded
}

func writeTable(out io.Writer, e *experiment) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "%s: %s\n%s\n\n", e.scenario.name, e.scenario.about, e.flagText())
	for _, row := range table(e) {
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	fmt.Fprintf(w, "\n%s\n", strings.Join(slices.Concat([]string{tableNote}, e.notes(), []string{"", e.verdict}), "\n"))
	if e.best {
		fmt.Fprintf(w, "\n%s", e.advice)
	}
	return w.Flush()
}

// writeJSON gives each measure's mean, or null, and under "margins" the half-width of its confidence interval.
func writeJSON(out io.Writer, e *experiment) error {
	var objects []map[string]any
	for _, r := range e.results {
		margins := map[string]float64{}
		object := map[string]any{"strategy": r.text, "trials": r.Calls.Trials, "margins": margins}
		if e.best {
			object["settings"], object["limiter"] = r.settings, r.limiter
		}
		for _, c := range e.columns() {
			estimate := c.of(r)
			object[c.key] = nil
			if estimate.Trials > 0 {
				object[c.key] = estimate.Mean
			}
			if estimate.Trials > 1 {
				margins[c.key] = estimate.Margin
			}
		}
		objects = append(objects, object)
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(objects)
}
