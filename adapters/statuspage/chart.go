package statuspage

import (
	"fmt"
	"math"
)

// A chart has room for at least this many intervals, so that its first bars are not huge.
const minChartIntervals = 24

// chart is one bar chart. It is drawn in a box that is Width wide and 100 high.
type chart struct {
	Title, Class   string
	Rate, Peak     string // a second
	Total          int64
	Width, Minutes int
	Path           string
}

// Charts returns the charts of successes, retries and items given up.
func (t trend) Charts() []chart {
	return []chart{
		t.chart("Successes", "good", func(n totals) int64 { return n.Successes }),
		t.chart("Retries", "warn", func(n totals) int64 { return n.Retries }),
		t.chart("Given up", "bad", func(n totals) int64 { return n.Failures }),
	}
}

func (t trend) chart(title, class string, value func(totals) int64) chart {
	c := chart{Title: title, Class: class, Width: max(len(t.Recent), minChartIntervals)}
	c.Minutes = int(math.Round(float64(c.Width) * sampleEvery.Minutes()))
	var peak, latest int64
	for _, counts := range t.Recent {
		latest = value(counts)
		peak, c.Total = max(peak, latest), c.Total+latest
	}
	c.Rate, c.Peak = rate(latest), rate(peak)
	for i, counts := range t.Recent {
		if n := value(counts); n > 0 {
			const leastVisible = 4
			c.Path += fmt.Sprintf("M%d 100v-%dh.8V100z", c.Width-len(t.Recent)+i, max(100*n/peak, leastVisible))
		}
	}
	return c
}

// rate formats the count of one interval as a rate a second.
func rate(count int64) string {
	perSecond := float64(count) / sampleEvery.Seconds()
	if count > 0 && perSecond < 10 {
		return fmt.Sprintf("%.1f", perSecond)
	}
	return withCommas(int64(math.Round(perSecond)))
}
