// Package lines reads the lines of a text file, however it was saved: plain or in gzip,
// in UTF-8 or, with a byte order mark, in UTF-16, and with LF, CRLF or CR as its line end.
package lines

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	bufferSize    = 64 << 10
	byteOrderMark = "\uFEFF"
)

// Scanner reads the lines of a file that are not blank.
type Scanner struct {
	Number  int    // from 1
	Text    []byte // valid until the next Scan
	TooLong error  // in place of Text, for a line over the limit
	IsAtEnd bool   // Scan has read the whole file
	Err     error  // from the file. The part of a line that came before it is no line.

	in           *bufio.Reader
	stored, text *source // the bytes of the file, and those of in
	end          byte    // of a line
	limit        int
	goOn         func() bool
	long         []byte // holds a line that does not fit the buffer of in
	readErr      error  // of the last read of in
}

// NewScanner returns a scanner of lines of up to limit bytes. It ends early, as if at the
// end of the file, once goOn reports false. It waits for no more input than the first LF.
func NewScanner(file io.Reader, limit int, goOn func() bool) *Scanner {
	s := &Scanner{limit: limit, goOn: goOn}
	s.readFrom(file, nil)
	s.stored = s.text
	if s.startsWith("\x1f\x8b") {
		s.readFrom(gzip.NewReader(s.in))
	}
	if s.startsWith("\xff\xfe") || s.startsWith("\xfe\xff") {
		s.readFrom(transform.NewReader(s.in, unicode.BOMOverride(transform.Nop)), nil)
	}
	s.end = s.lineEnd()
	return s
}

func (s *Scanner) readFrom(r io.Reader, err error) {
	s.text = &source{r: r, err: err}
	s.in = bufio.NewReaderSize(s.text, bufferSize)
}

// startsWith waits for a second byte only if the first matches.
func (s *Scanner) startsWith(mark string) bool {
	start, _ := s.in.Peek(1)
	if string(start) == mark[:1] {
		start, _ = s.in.Peek(len(mark))
	}
	return string(start) == mark
}

// lineEnd returns CR only if a full buffer, or the whole file, has no LF.
func (s *Scanner) lineEnd() byte {
	for seen := 0; ; seen = s.in.Buffered() {
		_, err := s.in.Peek(seen + 1)
		start, _ := s.in.Peek(s.in.Buffered())
		switch {
		case bytes.IndexByte(start[seen:], '\n') >= 0:
			return '\n'
		case err != nil && bytes.IndexByte(bytes.TrimSuffix(start, []byte("\r")), '\r') >= 0:
			return '\r'
		case err != nil:
			return '\n'
		}
	}
}

// Scan moves to the next line, and reports whether there is one.
func (s *Scanner) Scan() bool {
	for s.goOn() {
		if s.isMidLine() { // This is the rest of a line over the limit.
			_, s.readErr = s.in.ReadSlice(s.end)
			continue
		}
		s.Number++
		line := s.read()
		switch isEnd := s.readErr == io.EOF; { //nolint:errorlint // An error that only wraps EOF is no clean end.
		case isEnd && len(line) == 0:
			s.IsAtEnd = true
			return false
		case s.readErr != nil && !isEnd && !s.isMidLine():
			if s.text != s.stored && errors.Is(s.readErr, io.ErrUnexpectedEOF) {
				s.readErr = fmt.Errorf("the gzip file is cut short: %w", s.readErr)
			}
			s.Err = s.At(s.readErr)
			return false
		}
		// Any line may have a mark, since files are often joined.
		s.Text, s.TooLong = bytes.Trim(bytes.TrimPrefix(line, []byte(byteOrderMark)), "\r\n"), nil
		if s.isMidLine() || len(s.Text) > s.limit {
			s.TooLong = s.At(fmt.Errorf("it is over the limit of %d MiB, and starts with %.40q", s.limit>>20, s.Text))
			s.Text, s.long = nil, nil
		}
		if s.TooLong != nil || len(bytes.TrimSpace(s.Text)) > 0 {
			return true
		}
	}
	return false
}

func (s *Scanner) isMidLine() bool { return errors.Is(s.readErr, bufio.ErrBufferFull) }

// read returns a line with its end, or a part of it that is over the limit.
func (s *Scanner) read() (line []byte) {
	if line, s.readErr = s.in.ReadSlice(s.end); !s.isMidLine() {
		return line
	}
	s.long = append(s.long[:0], line...)
	for s.isMidLine() && len(s.long) <= s.limit+len(byteOrderMark+"\r\n") {
		line, s.readErr = s.in.ReadSlice(s.end)
		s.long = append(s.long, line...)
	}
	return s.long
}

// At puts the number of the line before err.
func (s *Scanner) At(err error) error { return fmt.Errorf("line %d: %w", s.Number, err) }

// Offset returns about how many bytes of the file the lines so far took.
func (s *Scanner) Offset() int64 {
	used := s.text.total - int64(s.in.Buffered())
	return int64(float64(s.stored.total) * float64(used) / float64(max(s.text.total, 1)))
}

// source counts the bytes of r. It repeats the first error, which bufio reports only once.
type source struct {
	r     io.Reader
	err   error
	total int64
}

func (s *source) Read(p []byte) (n int, err error) {
	if s.err == nil {
		n, s.err = s.r.Read(p)
		s.total += int64(n)
	}
	return n, s.err
}
