package requestlog

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/retrypipe/retrypipe/bench/sim"
)

// MaxBytes is the size of the largest log that is read.
const MaxBytes = 1 << 30

// ErrTooLarge refuses a log of more than MaxBytes.
var ErrTooLarge = errors.New("the file is larger than 1 GiB; keep only the three columns, or a shorter time")

// table is the three columns of a log, as text.
type table struct {
	format                Format
	header                header
	dialect               dialect
	lines                 []int // the line of the file on which each row starts
	time, latency, status column
}

type column struct {
	name  string // as the file spells it
	index int
	cells []string // with no space around them
}

// describe names a cell, to begin a message.
func (t *table) describe(c *column, row int) string {
	return fmt.Sprintf("line %d: %.60q is %.60q", t.lines[row], c.name, c.cells[row])
}

func readTable(r io.Reader, f Format) (*table, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxBytes {
		return nil, ErrTooLarge
	}
	if !bytes.Contains(data, []byte("\n")) {
		data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	}
	h := findHeader(data, f)
	t := &table{format: f, header: h, dialect: h.dialect(f)}
	var errs [3]error
	t.time, errs[0] = h.column(t.dialect.time, "--time-column")
	t.latency, errs[1] = h.column(t.dialect.latency, "--latency-column")
	t.status, errs[2] = h.column(t.dialect.status, "--status-column")
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, err
	}
	if t.time.index == t.latency.index || t.time.index == t.status.index || t.latency.index == t.status.index {
		return nil, errors.New("--time-column, --latency-column and --status-column must name three different columns")
	}
	return t, t.readRows(data[h.end:])
}

func newCSVReader(data []byte, delimiter rune) *csv.Reader {
	r := csv.NewReader(bytes.NewReader(data))
	r.Comma, r.FieldsPerRecord, r.ReuseRecord = delimiter, -1, true
	r.LazyQuotes = true                    // logs often have a stray quote in a URL or a user agent
	r.TrimLeadingSpace = delimiter != '\t' // it would skip an empty cell between two tabs
	return r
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

func (t *table) readRows(data []byte) error {
	h, metricIndex := t.header, 0
	if t.dialect.metric != "" {
		metricIndex = h.find(t.dialect.metricColumn)[0]
	}
	r := newCSVReader(data, h.delimiter)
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
		if hasUnclosedQuote(record, data[start:r.InputOffset()], h.delimiter) {
			return fmt.Errorf("line %d: a quote is not closed, so the lines after it would be lost", line)
		}
		cells := trimCells(record)
		switch {
		case len(cells) == 0 || slices.EqualFunc(cells, h.names, strings.EqualFold):
			continue // a blank row, or the header again
		case len(record) <= max(t.time.index, t.latency.index, t.status.index, metricIndex):
			return fmt.Errorf("line %d has only %d of the header's %d cells", line, len(record), len(h.names))
		case len(cells) > len(h.names):
			return fmt.Errorf("line %d has %d cells, but the header has %d; a value with a %q in it needs quotes", line, len(record), len(h.names), h.delimiter)
		case t.dialect.metric != "" && !strings.EqualFold(record[metricIndex], t.dialect.metric):
			continue
		case len(t.lines) == sim.MaxRequests:
			return fmt.Errorf("the file has more than %d rows; keep a shorter time", sim.MaxRequests)
		}
		t.lines = append(t.lines, line)
		for _, c := range [...]*column{&t.time, &t.latency, &t.status} {
			c.cells = append(c.cells, record[c.index])
		}
	}
	if len(t.lines) == 0 {
		return fmt.Errorf("there are no requests after the header on line %d", h.line)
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
