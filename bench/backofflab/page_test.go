package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// charts runs the lab, and returns its page and its main chart.
func charts(t *testing.T, args ...string) (html, svg string) {
	t.Helper()
	folder := t.TempDir()
	lab(t, append(args, "--trials", "2", "--html", filepath.Join(folder, "html"), "--svg", filepath.Join(folder, "svg"))...)
	read := func(name string) string {
		content, err := os.ReadFile(filepath.Join(folder, name))
		require.NoError(t, err)
		return string(content)
	}
	return read("html"), read("svg")
}

func TestThePageStandsAlone(t *testing.T) {
	for args, count := range map[string]int{
		"--clients 10": 2 + len(articleStrategies),
		"--scenario outage --clients 100 --strategy fixed(1s) --strategy linear(1s)":                4,
		"--clients 1 --hop 0 --deviation 0 --attempts 1 --strategy fixed(0)":                        3,
		"--scenario flaky --probability 1 --strategy swr(2000000h) --strategy exponential(100000h)": 4,
		"--clients 2" + strings.Repeat(" --strategy fixed(1ns)", maxCharted):                        2 + maxCharted,
		"--clients 20 --adaptive --strategy schedule(1ms,1s)":                                       4,
		"--scenario backend-slow": 3,
	} {
		html, svg := charts(t, strings.Fields(args)...)
		require.Equal(t, count, strings.Count(html, "<svg "), args)
		require.NotRegexp(t, `<script|<link|src=|href=|url\(|NaN|Inf`, html+svg)
		require.Contains(t, html, "Load (calls/s)")
		require.Contains(t, svg, "in one trial")
	}
}

// markHeight returns how high the first mark of a colour is. The SVG's y axis is flipped to point up.
func markHeight(t *testing.T, svg, colour string) float64 {
	t.Helper()
	match := regexp.MustCompile(`<path d="M[\d.]+,([\d.]+)L[^"]*" style="fill:none;stroke:#` + colour + `;stroke-width:1.8`).FindStringSubmatch(svg)
	require.NotNil(t, match, colour)
	height, err := strconv.ParseFloat(match[1], 64)
	require.NoError(t, err)
	return height
}

func TestNoChartMakesGivingUpLookGood(t *testing.T) {
	html, svg := charts(t, "--trace", outageLog(t, 600), "--strategy", "fixed(0s)", "--strategy", "fixed(11s)")
	require.NotContains(t, html, "lower left")
	require.Contains(t, svg, "Higher is better")
	require.Less(t, markHeight(t, svg, "000000")+100, markHeight(t, svg, "E69F00"), "the one that gives up is far below")
	require.Equal(t, 2, strings.Count(html, "98% delivered: fixed(11s)"), "both legends give the share")
	require.Contains(t, html, "Items delivered so far")
	require.Contains(t, html, "It shows no rate limit")

	_, svg = charts(t, "--clients", "10")
	require.Contains(t, svg, "All deliver every item, so lower left is better")
}

func TestABackendsChartShowsTheLimitAndTheCapacity(t *testing.T) {
	_, svg := charts(t, "--scenario", "backend-slow", "--adaptive")
	require.Contains(t, svg, "The limit against the capacity")
	require.Contains(t, svg, "stroke:#B8B8B8")
}

func TestTextStaysTextOnThePageAndInAChart(t *testing.T) {
	const markup = `</pre></text><script>alert('1')</script>`
	log := writeFile(t, "log.csv", "time,"+markup+",status\n1900000000,5,200\n")
	html, _ := charts(t, "--trace", log, "--latency-column", markup, "--latency-unit", "ms")
	require.Contains(t, html, `alert(&#39;\&#39;&#39;1`, "the command is quoted for a shell")

	p := newPlot("x", "y")
	p.Title.Text = markup
	fit(&p.X)
	fit(&p.Y)
	chart := render(chartWidth, chartHeight, nil, p)

	for _, out := range []string{html, string(chart)} {
		require.NotContains(t, out, "<script")
		require.Contains(t, out, "&lt;script&gt;")
	}
}
