package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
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

const tableNote = "Means over the trials, ± their 95% confidence interval. p50 and p99 are times to success."

// table returns a row of headings, then a row for each result. It leaves out the measures that none has.
func table(results []result) [][]string {
	rows := [][]string{{"strategy"}}
	for _, r := range results {
		rows = append(rows, []string{r.backoff.String()})
	}
	for _, c := range columns {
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
	case scale == 1 && mean > 0:
		decimals = min(max(2-int(math.Floor(math.Log10(mean))), 0), 4)
	}
	if margin < math.Pow10(-decimals)/2 {
		return fmt.Sprintf("%.*f", decimals, mean)
	}
	return fmt.Sprintf("%.*f ±%.*f", decimals, mean, decimals, margin)
}

func writeTable(out io.Writer, s *settings, results []result) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "%s: %s\n%v\n\n", s.scenario.name, s.scenario.about, s)
	for _, row := range table(results) {
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	fmt.Fprintf(w, "\n%s\n", tableNote)
	return w.Flush()
}

// writeJSON gives each measure's mean, or null, and under "margins" the half-width of its confidence interval.
func writeJSON(out io.Writer, results []result) error {
	var objects []map[string]any
	for _, r := range results {
		margins := map[string]float64{}
		object := map[string]any{"strategy": r.text, "trials": r.Calls.Trials, "margins": margins}
		for _, c := range columns {
			e := c.of(r)
			object[c.key] = nil
			if e.Trials > 0 {
				object[c.key] = e.Mean
			}
			if e.Trials > 1 {
				margins[c.key] = e.Margin
			}
		}
		objects = append(objects, object)
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(objects)
}
