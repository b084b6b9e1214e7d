package pipeline

import (
	"fmt"
	"io"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/guard"
	"github.com/retrypipe/retrypipe/internal/lines"
)

// Line is a line of a file.
type Line struct {
	Number int    // from 1, counting blank lines
	Text   string // without the line end
}

// maxLine bounds the memory that a file with no line breaks can take.
const maxLine = 128 << 20

// Lines returns the lines of r that have more than white space. Lines may end in LF,
// CRLF or CR. A byte order mark is removed, and if it is that of UTF-16, the text is
// converted to UTF-8. Other bytes stay as they are. Input in gzip is decompressed.
//
// A line over 128 MiB is a failure of the step "lines-1", whose item is a [Line] with
// no text. An error from r stops the pipeline. A stop cannot interrupt a read that blocks.
func Lines(r io.Reader) Stream[Line] {
	return lineSource(r, "lines", maxLine, func(in *lines.Scanner, yield func(Line) bool, reject func(Line, error)) error {
		for in.Scan() {
			if line := (Line{in.Number, string(in.Text)}); in.TooLong == nil {
				yield(line)
			} else {
				reject(line, in.TooLong)
			}
		}
		return in.Err
	})
}

// lineSource returns a source of the values that read yields. What it rejects is a failure.
func lineSource[T, Rejected any](file io.Reader, kind string, limit int, read func(*lines.Scanner, func(T) bool, func(Rejected, error)) error) Stream[T] {
	if file == nil || guard.HoldsNil(file) {
		return refused[T](kind + ": the reader is nil")
	}
	return Stream[T]{func(r *run, sc scope) flow[T] {
		step := newStep[Rejected](r, sc, kind, "")
		reject := func(item Rejected, err error) { step.fail(item, nil, fmt.Errorf("%s: %w", kind, err), hooks.Declined) }
		return source(func(_ *run, _ scope, yield func(T) bool) error {
			if err := read(lines.NewScanner(file, limit, func() bool { return wanted(r, sc.until) }), yield, reject); err != nil {
				return fmt.Errorf("%s: %w", kind, err)
			}
			return nil
		}).plan(r, sc)
	}}
}
