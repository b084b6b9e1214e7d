package pipeline

import (
	"errors"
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
// converted to UTF-8. Other bytes stay as they are.
//
// A line over 128 MiB is a failure of the step "lines-1", whose item is a [Line] with
// no text. An error from r stops the pipeline. A stop cannot interrupt a read that blocks.
func Lines(r io.Reader) Stream[Line] {
	return lineSource(r, "lines", maxLine, func(file *lineFile, yield func(Line) bool) error {
		return file.each(
			func(text []byte) error {
				yield(Line{file.Number, string(text)})
				return nil
			},
			func(tooLong error) { file.reject(Line{Number: file.Number}, tooLong) })
	})
}

// lineFile is a file that a source reads line by line.
type lineFile struct {
	*lines.Reader
	kind   string                    // of the source
	wanted func() bool               // whether the source should go on
	reject func(item any, err error) // makes the current line a failure
}

// lineSource returns a source of the values that read finds in a file.
func lineSource[T any](in io.Reader, kind string, limit int, read func(*lineFile, func(T) bool) error) Stream[T] {
	return Stream[T]{func(r *run, sc scope) flow[T] {
		if in == nil || guard.NotNil("", in) != nil {
			r.refuse(fmt.Errorf("%s: the reader is nil", kind))
		}
		name := r.register(kind, "")
		return source(func(_ *run, _ scope, yield func(T) bool) error {
			file := &lineFile{kind: kind, wanted: func() bool { return wanted(r, sc.until) }}
			file.Reader = lines.NewReader(in, limit, file.wanted)
			file.reject = func(item any, err error) {
				r.fail(sc, Failure{Stage: name, Item: item, Err: file.at(err), Attempts: 1, Outcome: hooks.Declined}, nil)
			}
			return read(file, yield)
		}).plan(r, sc)
	}}
}

// each passes on the lines until the file ends, the pipeline wants no more, or there is an error.
func (f *lineFile) each(onLine func([]byte) error, onTooLong func(error)) error {
	for {
		line, err := f.Next()
		switch {
		case err == nil:
			err = onLine(line)
		case err == io.EOF: //nolint:errorlint // An error that only wraps EOF is no clean end.
			return nil
		case errors.Is(err, lines.ErrTooLong):
			onTooLong(err)
			continue
		}
		if err != nil {
			return f.at(err)
		}
	}
}

// at puts the number of the current line before err.
func (f *lineFile) at(err error) error { return fmt.Errorf("%s: line %d: %w", f.kind, f.Number, err) }
