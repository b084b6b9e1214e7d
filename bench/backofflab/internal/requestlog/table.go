package requestlog

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	xunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/retrypipe/retrypipe/bench/sim"
)

// MaxBytes is the size of the largest log that is read.
const MaxBytes = 1 << 30

// ErrTooLarge refuses a log of more than MaxBytes.
var ErrTooLarge = errors.New("the file is larger than 1 GiB; keep only the three columns, or a shorter time")

const (
	maxLinesBeforeHeader = 50
	maxHeaderBytes       = 1 << 20
)

// table is the three columns of a log, as text.
type table struct {
	delimiter             rune
	lines                 []int // the line of the file on which each row starts
	time, latency, status column
}

type column struct {
	name  string // as the file spells it
	index int
	cells []string // with no space around them
}

func (t *table) columns() [3]*column { return [3]*column{&t.time, &t.latency, &t.status} }

// describe names a cell, to begin a message.
func (t *table) describe(c *column, row int) string {
	return fmt.Sprintf("line %d: %.60q is %.60q", t.lines[row], c.name, c.cells[row])
}

func readTable(r io.Reader, f Format) (*table, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, xunicode.BOMOverride(transform.Nop)), MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxBytes {
		return nil, ErrTooLarge
	}
	if !bytes.Contains(data, []byte("\n")) {
		data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	}
	h, err := findHeader(data, f)
	if err != nil {
		return nil, err
	}
	t := &table{delimiter: h.delimiter}
	for i, c := range t.columns() {
		c.index = h.matches[i][0]
		c.name = h.names[c.index]
	}
	return t, t.readRows(data[h.end:], h)
}

func newCSVReader(data []byte, delimiter rune) *csv.Reader {
	r := csv.NewReader(bytes.NewReader(data))
	r.Comma, r.FieldsPerRecord, r.ReuseRecord = delimiter, -1, true
	r.LazyQuotes = true                    // logs often have a stray quote in a URL or a user agent
	r.TrimLeadingSpace = delimiter != '\t' // it would skip an empty cell between two tabs
	return r
}

// header is one line of the file, split at one delimiter, that may hold the columns' names.
type header struct {
	line, end int // end is the offset of the next line
	delimiter rune
	names     []string
	matches   [3][]int // for each wanted column, the indexes of the names that match it
	found     int      // how many of the three have a match
}

// findHeader looks for the line that has all three columns, since an export may have a title above it.
func findHeader(data []byte, f Format) (header, error) {
	wanted := [3]string{f.TimeColumn, f.LatencyColumn, f.StatusColumn}
	var best header
	var number, end int
	for line := range bytes.Lines(data[:min(len(data), maxHeaderBytes)]) {
		number, end = number+1, end+len(line)
		for _, delimiter := range ",;\t|" {
			names, _ := newCSVReader(line, delimiter).Read() // a blank line has none
			h := header{line: number, end: end, delimiter: delimiter, names: trimCells(names)}
			for i, name := range wanted {
				h.matches[i] = matchColumn(h.names, name)
				h.found += min(len(h.matches[i]), 1)
			}
			if h.found > best.found || (h.found == best.found && len(h.names) > len(best.names)) {
				best = h
			}
		}
		if best.found == len(wanted) || number > maxLinesBeforeHeader {
			break
		}
	}
	return best, best.check(wanted)
}

func (h header) check(wanted [3]string) error {
	if len(h.names) == 0 {
		return errors.New("the file is empty")
	}
	flags := [3]string{"--time-column", "--latency-column", "--status-column"}
	for i, matches := range h.matches {
		switch {
		case len(matches) == 0:
			return fmt.Errorf("line %d: no column is named %q; the line has %.40q; name the right one with %s",
				h.line, wanted[i], h.names[:min(len(h.names), 30)], flags[i])
		case len(matches) > 1:
			return fmt.Errorf("line %d: columns %d and %d are both named %q; rename or remove one", h.line, matches[0]+1, matches[1]+1, wanted[i])
		}
		for j := range i {
			if h.matches[j][0] == matches[0] {
				return fmt.Errorf("%s and %s both name the column %q", flags[j], flags[i], wanted[i])
			}
		}
	}
	return nil
}

// matchColumn ignores letter case. If that finds nothing it also ignores punctuation, so "Latency (ms)" is latency_ms.
func matchColumn(names []string, wanted string) []int {
	var exact, loose []int
	looseWanted := strings.Join(words(wanted), "")
	for i, name := range names {
		if strings.EqualFold(name, strings.TrimSpace(wanted)) {
			exact = append(exact, i)
		} else if looseWanted != "" && strings.Join(words(name), "") == looseWanted {
			loose = append(loose, i)
		}
	}
	if exact != nil {
		return exact
	}
	return loose
}

// words returns the runs of letters and digits in text, in lower case.
func words(text string) []string {
	return strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

// trimCells removes the space around each cell, and the empty cells at the end. A file that was appended to another
// has its byte order mark in a cell.
func trimCells(cells []string) []string {
	for i, cell := range cells {
		cells[i] = strings.TrimSpace(strings.TrimPrefix(cell, "\ufeff"))
	}
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}

func (t *table) readRows(data []byte, h header) error {
	r := newCSVReader(data, t.delimiter)
	for {
		start := r.InputOffset()
		record, err := r.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		line, _ := r.FieldPos(0)
		line += h.line
		if hasUnclosedQuote(record, data[start:r.InputOffset()], t.delimiter) {
			return fmt.Errorf("line %d: a quote is not closed, so the lines after it would be lost", line)
		}
		cells := trimCells(record)
		switch {
		case len(cells) == 0 || slices.EqualFunc(cells, h.names, strings.EqualFold):
			continue // a blank row, or the header again
		case len(record) <= max(t.time.index, t.latency.index, t.status.index):
			return fmt.Errorf("line %d has only %d of the header's %d cells", line, len(record), len(h.names))
		case len(cells) > len(h.names):
			return fmt.Errorf("line %d has %d cells, but the header has %d; a value with a %q in it needs quotes", line, len(record), len(h.names), t.delimiter)
		case len(t.lines) == sim.MaxRequests:
			return fmt.Errorf("the file has more than %d rows; keep a shorter time", sim.MaxRequests)
		}
		t.lines = append(t.lines, line)
		for _, c := range t.columns() {
			c.cells = append(c.cells, record[c.index])
		}
	}
	if len(t.lines) == 0 {
		return fmt.Errorf("there are no rows after the header on line %d", h.line)
	}
	return nil
}

// hasUnclosedQuote reports whether a record spans several lines only because stray quotes are allowed.
func hasUnclosedQuote(record []string, source []byte, delimiter rune) bool {
	if !slices.ContainsFunc(record, func(cell string) bool { return strings.Contains(cell, "\n") }) {
		return false
	}
	strict := newCSVReader(source, delimiter)
	strict.LazyQuotes = false
	_, err := strict.Read()
	return err != nil
}
