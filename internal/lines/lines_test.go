package lines_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/internal/lines"
)

const limit = 1 << 20

// readAll returns each line or error after its number.
func readAll(r io.Reader) (all []string) {
	in := lines.NewScanner(r, limit, func() bool { return true })
	for in.Scan() {
		if in.TooLong == nil {
			all = append(all, fmt.Sprintf("%d %s", in.Number, in.Text))
		} else {
			all = append(all, fmt.Sprint(in.Number, " too long"))
		}
	}
	if in.Err != nil {
		all = append(all, fmt.Sprint(in.Number, " ", errors.Unwrap(in.Err)))
	}
	return all
}

func inUTF16(order binary.ByteOrder, text string) string {
	data, _ := binary.Append(nil, order, utf16.Encode([]rune("\uFEFF"+text)))
	return string(data)
}

func TestAFileIsReadHoweverItWasSaved(t *testing.T) {
	const clean = "é😀\n\n \t\n b \n"
	for name, text := range map[string]string{
		"clean":           clean,
		"no last newline": strings.TrimSuffix(clean, "\n"),
		"joined files":    "\uFEFF" + strings.Replace(clean, " b", "\uFEFF b", 1),
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR CR LF":        strings.ReplaceAll(clean, "\n", "\r\r\n"),
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16LE":        inUTF16(binary.LittleEndian, strings.ReplaceAll(clean, "\n", "\r\n")),
		"UTF-16BE":        inUTF16(binary.BigEndian, clean),
	} {
		require.Equal(t, []string{"1 é😀", "4  b "}, readAll(strings.NewReader(text)), name)
		require.Equal(t, []string{"1 é😀", "4  b "}, readAll(iotest.OneByteReader(strings.NewReader(text))), name)
	}
	require.Equal(t, []string{"1 \xffa\rb"}, readAll(strings.NewReader("\xffa\rb\n")))
	require.Empty(t, readAll(strings.NewReader("")))
}

func TestALineOverTheLimitHidesNoLaterOne(t *testing.T) {
	fits := strings.Repeat("x", limit)
	got := readAll(strings.NewReader("\uFEFF" + fits + "\r\n" + fits + "x\na\n" + fits + fits + "\nb\n" + fits + fits))
	require.Equal(t, []string{"1 " + fits, "2 too long", "3 a", "4 too long", "5 b", "6 too long"}, got)
}

func TestALineThatAnErrorCutShortIsNotReturned(t *testing.T) {
	require.Equal(t, []string{"1 timeout"}, readAll(iotest.TimeoutReader(strings.NewReader("a"))))
	require.Equal(t, []string{"1 a", "2 timeout"}, readAll(iotest.TimeoutReader(strings.NewReader("a\nb"))))
	cut := io.MultiReader(strings.NewReader(inUTF16(binary.LittleEndian, "a\nb")), iotest.ErrReader(iotest.ErrTimeout))
	require.Equal(t, []string{"1 a", "2 timeout"}, readAll(cut))
}

func TestWhatIsNotUTF16InSuchAFileIsMarkedAndHidesNoLaterLine(t *testing.T) {
	got := readAll(strings.NewReader(inUTF16(binary.LittleEndian, "a\n") + "\x00\xd8\n\x00b\x00c"))
	require.Equal(t, []string{"1 a", "2 \uFFFD", "3 b\uFFFD"}, got)
}
