// Package lines reads the lines of a text file, however it was saved: in UTF-8 or,
// with a byte order mark, in UTF-16, and with LF, CRLF or CR as its line end.
package lines

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrTooLong is matched by the error for a line over the limit.
var ErrTooLong = errors.New("it is over the limit")

// Reader returns the lines of a file that are not blank.
type Reader struct {
	Number int // of the line that Next returned or failed at, from 1

	source   *stickyReader // of in
	in       *bufio.Reader
	limit    int
	end      byte   // of a line; zero until the start of the file has been read
	long     []byte // holds a line that does not fit the buffer of in
	skipping bool   // the rest of a line over the limit is still to be passed
	goOn     func() bool
}

const bufferSize = 64 << 10

// NewReader returns a reader of lines of up to limit bytes. It ends early, as if
// at the end of the file, once goOn reports false.
func NewReader(r io.Reader, limit int, goOn func() bool) *Reader {
	reader := &Reader{limit: limit, goOn: goOn}
	reader.readFrom(r)
	return reader
}

func (r *Reader) readFrom(source io.Reader) {
	r.source = &stickyReader{r: source}
	r.in = bufio.NewReaderSize(r.source, bufferSize)
}

// Used returns the share of the text read so far that has been returned as lines.
func (r *Reader) Used() float64 {
	return float64(r.source.total-int64(r.in.Buffered())) / float64(max(r.source.total, 1))
}

// Next returns a line, which is valid until the next call, or io.EOF. After
// [ErrTooLong] it goes on with the following line. Any other error comes from the
// file, and the part of a line that was read before it is not returned.
func (r *Reader) Next() ([]byte, error) {
	if r.end == 0 {
		r.detectFormat()
	}
	for r.goOn() {
		if r.skipping {
			_, err := r.in.ReadSlice(r.end)
			r.skipping = errors.Is(err, bufio.ErrBufferFull)
			continue
		}
		r.Number++
		line, err := r.read()
		if err != nil || len(bytes.TrimSpace(line)) > 0 {
			return line, err
		}
	}
	return nil, io.EOF
}

const byteOrderMark = "\uFEFF"

func (r *Reader) read() ([]byte, error) {
	line, err := r.in.ReadSlice(r.end)
	if errors.Is(err, bufio.ErrBufferFull) {
		line, err = r.readLong(line)
	}
	r.skipping = errors.Is(err, bufio.ErrBufferFull)
	if err != nil && !r.skipping && (err != io.EOF || len(line) == 0) { //nolint:errorlint // An error that only wraps EOF is no clean end.
		return nil, err
	}
	// Any line may have a mark, since files are often joined.
	line = bytes.Trim(bytes.TrimPrefix(line, []byte(byteOrderMark)), "\r\n")
	if r.skipping || len(line) > r.limit {
		r.long = nil
		return nil, fmt.Errorf("%w of %d MiB, and starts with %.40q", ErrTooLong, r.limit>>20, line)
	}
	return line, nil
}

// readLong reads on from the first piece of a line, to its end or past the limit.
func (r *Reader) readLong(piece []byte) ([]byte, error) {
	r.long = append(r.long[:0], piece...)
	err := bufio.ErrBufferFull
	for errors.Is(err, bufio.ErrBufferFull) && len(r.long) <= r.limit+len(byteOrderMark+"\r\n") {
		piece, err = r.in.ReadSlice(r.end)
		r.long = append(r.long, piece...)
	}
	return r.long, err
}

// detectFormat finds the encoding and the line end. It waits for no more input than
// the first LF. CR is the line end only if a full buffer, or the whole file, has no LF.
func (r *Reader) detectFormat() {
	// The decoder copies each byte twice, and waits for three. No UTF-8 starts with these.
	if first, _ := r.in.Peek(1); len(first) > 0 && first[0] >= 0xfe {
		r.readFrom(transform.NewReader(r.in, unicode.BOMOverride(transform.Nop)))
	}
	r.end = '\n'
	for seen := 0; ; seen = r.in.Buffered() {
		_, err := r.in.Peek(seen + 1)
		start, _ := r.in.Peek(r.in.Buffered())
		if bytes.IndexByte(start[seen:], '\n') >= 0 {
			return
		}
		if err != nil {
			if bytes.IndexByte(bytes.TrimSuffix(start, []byte("\r")), '\r') >= 0 {
				r.end = '\r'
			}
			return
		}
	}
}

// stickyReader repeats the first error of r, which bufio reports only once.
type stickyReader struct {
	r     io.Reader
	err   error
	total int64
}

func (s *stickyReader) Read(p []byte) (n int, err error) {
	if s.err == nil {
		n, s.err = s.r.Read(p)
		s.total += int64(n)
	}
	return n, s.err
}
