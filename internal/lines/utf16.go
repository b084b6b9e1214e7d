package lines

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"unicode/utf16"
	"unicode/utf8"
)

// utf16Order returns the byte order that a mark at the start of in gives, or nil.
func utf16Order(in *bufio.Reader) binary.ByteOrder {
	if first, _ := in.Peek(1); len(first) == 0 || first[0] < 0xfe {
		return nil // Do not wait for a second byte.
	}
	switch mark, _ := in.Peek(2); string(mark) {
	case "\xff\xfe":
		return binary.LittleEndian
	case "\xfe\xff":
		return binary.BigEndian
	}
	return nil
}

var errBadUTF16 = errors.New("the file starts as UTF-16, but this is not")

// utf16Reader turns UTF-16 into UTF-8.
type utf16Reader struct {
	in      *bufio.Reader
	order   binary.ByteOrder
	decoded bytes.Buffer
	err     error
}

func (r *utf16Reader) Read(p []byte) (int, error) {
	for r.err == nil && (r.decoded.Len() == 0 || r.decoded.Len() < len(p) && r.in.Buffered() >= 4) {
		var char rune
		char, r.err = r.readRune()
		if r.err == nil {
			r.decoded.WriteRune(char)
		}
	}
	if r.decoded.Len() == 0 {
		return 0, r.err
	}
	return r.decoded.Read(p)
}

func (r *utf16Reader) readRune() (rune, error) {
	unit, err := r.in.Peek(2)
	if err != nil {
		return 0, endOfUTF16(unit, err)
	}
	char := rune(r.order.Uint16(unit))
	if utf16.IsSurrogate(char) {
		unit, err = r.in.Peek(4)
		if err != nil {
			return 0, endOfUTF16(unit, err)
		}
		char = utf16.DecodeRune(char, rune(r.order.Uint16(unit[2:])))
		if char == utf8.RuneError {
			return 0, errBadUTF16
		}
	}
	_, err = r.in.Discard(len(unit))
	return char, err
}

// endOfUTF16 returns the error for a read that ended with only rest left.
func endOfUTF16(rest []byte, err error) error {
	if len(rest) > 0 && errors.Is(err, io.EOF) {
		return errBadUTF16
	}
	return err
}
