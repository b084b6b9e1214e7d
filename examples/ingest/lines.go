package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"regexp"
	"time"

	"github.com/retrypipe/retrypipe/clockutil"
)

const bom = "\uFEFF"

// otherFormats are how files begin that are taken for JSON Lines. Some of their
// lines could be valid JSON by chance, and must not be sent as records.
var otherFormats = []struct {
	start *regexp.Regexp
	what  string
}{
	{regexp.MustCompile(`^(\x1f|PK\x03|(?s:.{0,3})\x00)`), "is compressed or UTF-16; it must be UTF-8 text"},
	{regexp.MustCompile(`^\x{FEFF}?\s*(\[ *\r?\n|\[?\{ *\r?\n[ \t]+")`), "has JSON that spans lines; jq -c gives one value a line, and jq -c '.[]' those of an array"},
	{regexp.MustCompile(`^[^\n]*\}\r\{`), "ends its lines with CR alone; they need LF or CRLF"},
}

// checkFormat looks at what the first read of r brings, and consumes nothing.
func checkFormat(r *bufio.Reader) error {
	if _, err := r.Peek(1); err != nil {
		return nil // The next read meets it again.
	}
	start, _ := r.Peek(r.Buffered())
	for _, format := range otherFormats {
		if format.start.Match(start) {
			return errors.New(format.what)
		}
	}
	return nil
}

// readLine appends the next line to buffer. Once that is longer than limit, it passes over the rest.
func readLine(r *bufio.Reader, buffer []byte, limit int) ([]byte, error) {
	for {
		piece, err := r.ReadSlice('\n')
		if len(buffer) <= limit {
			buffer = append(buffer, piece...)
		}
		if errors.Is(err, io.EOF) && len(buffer) > 0 {
			return buffer, nil
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return buffer, err
		}
	}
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
		// Ctrl-C also kills the program that feeds us, perhaps in mid-line. Let
		// our own signal arrive, so that this is not taken for the input's end.
		pw.CloseWithError(cmp.Or(err, clockutil.Sleep(ctx, nil, 100*time.Millisecond)))
	}()
	return pr
}
