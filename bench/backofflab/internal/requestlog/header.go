package requestlog

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
)

// dialect is what a tool's documentation says about the columns of its log.
type dialect struct {
	time, latency, status string
	timeUnit, latencyUnit time.Duration // 0 if the name or the values tell
	timeIsEnd             bool          // the time is that of the answer
	// If the log has a row for each metric of a request, only those with this metric in this column are read.
	metricColumn, metric string
}

// dialects has the lab's own first.
var dialects = []dialect{
	{time: "time", latency: "latency_ms", status: "status"},
	// k6
	{time: "timestamp", latency: "metric_value", status: "status", latencyUnit: time.Millisecond, timeIsEnd: true, metricColumn: "metric_name", metric: "http_req_duration"},
	// JMeter
	{time: "timeStamp", latency: "elapsed", status: "responseCode", latencyUnit: time.Millisecond},
	// AWS Application Load Balancer
	{time: "request_creation_time", latency: "target_processing_time", status: "elb_status_code", latencyUnit: time.Second},
	{time: "time", latency: "target_processing_time", status: "elb_status_code", latencyUnit: time.Second, timeIsEnd: true},
	// nginx
	{time: "msec", latency: "request_time", status: "status", timeUnit: time.Second, latencyUnit: time.Second, timeIsEnd: true},
	{time: "time_iso8601", latency: "request_time", status: "status", latencyUnit: time.Second, timeIsEnd: true},
	{time: "time_local", latency: "request_time", status: "status", latencyUnit: time.Second, timeIsEnd: true},
}

// header is one line of the file, split at one delimiter, that may hold the columns' names.
type header struct {
	line, end int // end is the offset of the next line
	delimiter rune
	names     []string
}

// findHeader looks for the line that has all three columns, since an export may have a title above it.
func findHeader(data []byte, f Format) (best header) {
	const maxLines, maxBytes = 50, 1 << 20
	var number, end, mostFound int
	for line := range bytes.Lines(data[:min(len(data), maxBytes)]) {
		number, end = number+1, end+len(line)
		for _, delimiter := range ",;\t|" {
			names, _ := newCSVReader(line, delimiter).Read() // a blank line has none
			h := header{number, end, delimiter, trimCells(names)}
			if found := h.count(h.dialect(f)); found > mostFound || (found == mostFound && len(h.names) > len(best.names)) {
				best, mostFound = h, found
			}
		}
		if mostFound == 3 || number > maxLines {
			break
		}
	}
	return best
}

// dialect returns the first one whose columns h has, or else the lab's own, with the columns that f names.
func (h header) dialect(f Format) dialect {
	d := dialects[max(slices.IndexFunc(dialects, func(d dialect) bool {
		return h.count(d) == 3 && (d.metric == "" || h.find(d.metricColumn) != nil)
	}), 0)]
	if f.TimeColumn != "" && bare(f.TimeColumn) != bare(d.time) {
		d.time, d.timeUnit, d.timeIsEnd = f.TimeColumn, 0, false
	}
	if f.LatencyColumn != "" && bare(f.LatencyColumn) != bare(d.latency) {
		d.latency, d.latencyUnit = f.LatencyColumn, 0
	}
	d.status = cmp.Or(f.StatusColumn, d.status)
	return d
}

// count returns how many of the three columns of d are in h.
func (h header) count(d dialect) int {
	return min(len(h.find(d.time)), 1) + min(len(h.find(d.latency)), 1) + min(len(h.find(d.status)), 1)
}

// find returns the indexes of a name, in any letter case. If there is none it ignores punctuation too, so that
// "Latency (ms)" is latency_ms.
func (h header) find(wanted string) []int {
	var exact, loose []int
	for i, name := range h.names {
		if strings.EqualFold(name, wanted) {
			exact = append(exact, i)
		} else if bare(name) == bare(wanted) {
			loose = append(loose, i)
		}
	}
	if exact != nil {
		return exact
	}
	return loose
}

// bare returns the letters and digits of a name, in lower case.
func bare(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

// column returns the one column with the name that a flag has given.
func (h header) column(name, flag string) (column, error) {
	switch matches := h.find(name); {
	case len(h.names) == 0:
		return column{}, errors.New("the file is empty")
	case len(matches) == 0:
		return column{}, fmt.Errorf("line %d: no column is named %q; the line has %.40q; name the right one with %s",
			h.line, name, h.names[:min(len(h.names), 30)], flag)
	case len(matches) > 1:
		return column{}, fmt.Errorf("line %d: columns %d and %d are both named %q; rename or remove one", h.line, matches[0]+1, matches[1]+1, name)
	default:
		return column{name: h.names[matches[0]], index: matches[0]}, nil
	}
}
