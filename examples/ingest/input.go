package main

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/pipeline"
)

// maxRecord is the length of the longest record.
var maxRecord = 16 << 20

// An input reads the records of -in, or of the dead letters in -replay.
type input struct {
	name   string
	file   io.ReadCloser
	info   os.FileInfo // nil for generated records
	id     string      // makes the keys of this input differ from those of any other
	replay bool
	skip   int

	resumedUntil time.Time // until then, calls of a run that was killed may still be running

	last  int         // the last line that was skipped or given to the pipeline
	ended atomic.Bool // there are no more
	err   error       // from reading; it is reported once the lines before it are delivered
}

func openInput(o options) (*input, error) {
	in := &input{name: cmp.Or(o.in, o.replay), id: rand.Text(), replay: o.replay != "", skip: o.skip}
	if in.name == "" {
		in.file = demoRecords()
		return in, nil
	}
	file, err := os.Stdin, error(nil)
	if in.name != "-" {
		if file, err = os.Open(in.name); err != nil {
			return nil, err
		}
	}
	in.file = file
	if in.info, err = file.Stat(); err != nil {
		return nil, err
	}
	if in.info.IsDir() {
		return nil, fmt.Errorf("%s is a directory", in.name)
	}
	// An unchanged file gives the same keys in every run, so that it can be sent again after a crash.
	if path, err := filepath.Abs(in.name); err == nil && in.isFile() {
		in.id = fmt.Sprintf("%q %d %d", path, in.info.Size(), in.info.ModTime().UnixNano())
	}
	return in, nil
}

// isFile reports whether another run can read the same input.
func (in *input) isFile() bool { return in.name != "-" && in.info != nil && in.info.Mode().IsRegular() }

// read is the source of the pipeline. A line that is too long to read has no text.
func (in *input) read(ctx context.Context, yield func(pipeline.Line) bool) error {
	reader := bufio.NewReader(interruptible(ctx, in.file, in.info))
	if magic, _ := reader.Peek(2); string(magic) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(reader)
		if err != nil {
			in.ended.Store(true)
			return in.explain(err)
		}
		reader = bufio.NewReader(unzipped)
	}
	if err := checkFormat(reader); err != nil && in.skip == 0 {
		in.ended.Store(true)
		return fmt.Errorf("%s %w", in.name, err)
	}
	pass := func(_ context.Context, line pipeline.Line) error { //nolint:unparam // ForEach needs this signature.
		in.last = line.Number
		if line.Number > in.skip {
			yield(line)
		}
		return nil
	}
	tooLong := func(ctx context.Context, f pipeline.Failure) error { return pass(ctx, f.Item.(pipeline.Line)) }
	if err := pipeline.Lines(reader).DeadLetters(tooLong).ForEach(ctx, pass); err != nil {
		in.err = in.explain(errors.Unwrap(err))
		return ctx.Err()
	}
	in.ended.Store(true)
	if in.last < in.skip {
		return fmt.Errorf("-skip is %d, but the input ends at line %d", in.skip, in.last)
	}
	return nil
}

func (in *input) explain(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%s is a gzip file that is cut short: %w", in.name, err)
	}
	return fmt.Errorf("%s: %w", in.name, err)
}

// record returns the record in line. If that can never be sent, its check says why.
func (in *input) record(line pipeline.Line) record {
	r := record{File: strings.ToValidUTF8(in.name, "?"), Line: line.Number}
	if line.Text == "" || (!in.replay && len(line.Text) > maxRecord) {
		r.Fault = fmt.Sprintf("is over the limit of %d MiB", maxRecord>>20)
		return r
	}
	r.Body = line.Text
	if !in.replay {
		return r.withKey(fmt.Sprint(in.id, " ", line.Number))
	}
	if stored, ok := fromLetter(line.Text); ok {
		return stored
	}
	r.Fault = "is not a dead letter"
	return r
}

func (in *input) parse(line pipeline.Line) ([]record, error) {
	r := in.record(line)
	r.MaybeRunning = r.MaybeRunning || time.Now().Before(in.resumedUntil)
	return []record{r}, r.check()
}

// Some lines of these formats could be valid JSON by chance, and must not be sent as
// records. In a pattern, FFFD matches a byte of the byte order mark of UTF-16.
var (
	binaryStart   = regexp.MustCompile(`^(\x1f|PK\x03|[^\x{FFFD}]{0,3}\x00)`)
	indentedStart = regexp.MustCompile(`^[\x{FEFF}\x{FFFD}\s]*(\[ *[\r\n]|\[?\{ *[\r\n]+[ \t]+")`)
)

// checkFormat looks at what the first read of r brings, and consumes nothing.
func checkFormat(r *bufio.Reader) error {
	_, _ = r.Peek(1) // The next read reports an error again.
	start, _ := r.Peek(r.Buffered())
	switch {
	case binaryStart.Match(start):
		return errors.New("is compressed, or UTF-16 with no byte order mark; it must be UTF-8 text, plain or in gzip")
	case indentedStart.Match(bytes.ReplaceAll(start, []byte{0}, nil)):
		return errors.New("has JSON that spans lines; jq -c gives one value a line, and jq -c '.[]' those of an array")
	}
	return nil
}

// interruptible returns a reader that stops waiting for a pipe or a terminal when ctx ends.
func interruptible(ctx context.Context, r io.Reader, info os.FileInfo) io.Reader {
	if info == nil || info.Mode().IsRegular() {
		return r
	}
	pr, pw := io.Pipe()
	context.AfterFunc(ctx, func() { pw.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.Copy(pw, r)
		// Ctrl-C also kills the program that feeds us, perhaps in mid-line. Wait for
		// our own signal, so that this is not taken for the end of the input.
		pw.CloseWithError(cmp.Or(err, clockutil.Sleep(ctx, nil, 100*time.Millisecond)))
	}()
	return pr
}
