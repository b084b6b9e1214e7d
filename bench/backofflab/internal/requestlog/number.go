package requestlog

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
)

var units = map[string]time.Duration{
	"ns": time.Nanosecond, "nanos": time.Nanosecond, "nanoseconds": time.Nanosecond,
	"us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond, "micros": time.Microsecond, "microseconds": time.Microsecond,
	"ms": time.Millisecond, "msec": time.Millisecond, "millis": time.Millisecond, "milliseconds": time.Millisecond,
	"s": time.Second, "sec": time.Second, "secs": time.Second, "seconds": time.Second,
	"days": 24 * time.Hour,
}

// unitInName returns the unit that ends a column's name, as in "took_us" or "durationMs", or else 0.
func unitInName(name string) time.Duration {
	if all := words(name); len(all) > 0 && units[all[len(all)-1]] != 0 {
		return units[all[len(all)-1]]
	}
	return units[strings.ToLower(name[max(strings.LastIndexFunc(name, unicode.IsUpper), 0):])]
}

// number is a decimal number that is 0 or more. A float64 alone would round a Unix time in nanoseconds.
type number struct {
	whole    int64
	fraction float64
}

func (n number) float() float64 { return float64(n.whole) + n.fraction }

// numberReader reads the numbers of one column. In "1.234" and "1,234" the mark may begin the decimals or separate the
// thousands, so the column's other numbers are asked.
type numberReader struct {
	mark byte // the column's decimal mark, or 0 if it is not known
}

func newNumberReader(t *table, c *column, f Format) numberReader {
	if f.DecimalMark != "" {
		return numberReader{f.DecimalMark[0]}
	}
	var hasDot, hasComma, hasUnmarked bool
	var certainDot, certainComma bool
	for _, cell := range c.cells {
		text, _ := cutUnit(cell)
		mark, certain := decimalMark(text)
		hasDot, hasComma = hasDot || mark == '.', hasComma || mark == ','
		certainDot, certainComma = certainDot || (certain && mark == '.'), certainComma || (certain && mark == ',')
		hasUnmarked = hasUnmarked || (mark == 0 && text != "")
	}
	semicolons := t.delimiter == ';' // the usual delimiter where the decimal mark is a comma
	switch {
	case certainDot && !certainComma:
		return numberReader{'.'}
	case certainComma && !certainDot:
		return numberReader{','}
	case hasDot && !hasComma && (!semicolons || !hasUnmarked):
		return numberReader{'.'}
	case hasComma && !hasDot && semicolons && !hasUnmarked:
		return numberReader{','}
	case hasComma && !hasDot && t.delimiter == ',' && hasUnmarked: // whole numbers, of which the large ones are grouped
		return numberReader{'.'}
	}
	return numberReader{}
}

// cutUnit splits "12.5 ms" into its number and its unit. It drops spaces and apostrophes, which can group digits.
func cutUnit(cell string) (text, unit string) {
	text = strings.TrimRightFunc(cell, unicode.IsLetter)
	unit = strings.ToLower(cell[len(text):])
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || r == '\'' || r == '’' {
			return -1
		}
		return r
	}, text), unit
}

// decimalMark returns the decimal mark that text implies, or 0 if it has no dot or comma.
func decimalMark(text string) (mark byte, certain bool) {
	first, last := strings.IndexAny(text, ".,"), strings.LastIndexAny(text, ".,")
	switch {
	case first < 0:
		return 0, true
	case first != last && text[first] == text[last]: // 1,234,567
		return otherMark(text[last]), true
	}
	couldGroup := first == last && first >= 1 && first <= 3 && text[0] != '0' && len(text)-last == 4 && isDigits(text[last+1:])
	return text[last], !couldGroup
}

func otherMark(mark byte) byte {
	if mark == '.' {
		return ','
	}
	return '.'
}

func isDigits(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < '0' || r > '9' })
}

// ambiguousNumberError is the error for a number such as 1,234 in a column that has no other to explain it.
type ambiguousNumberError struct{ mark byte }

func (e ambiguousNumberError) Error() string {
	return fmt.Sprintf("the %q could begin the decimals or separate the thousands; say which with --decimal-mark", e.mark)
}

// read returns false if text is no number, or is negative.
func (r numberReader) read(text string) (n number, ok bool, err error) {
	mark, certain := decimalMark(text)
	if !certain {
		if r.mark == 0 {
			return n, false, ambiguousNumberError{mark}
		}
		mark = r.mark
	}
	whole, decimals := strings.TrimPrefix(text, "+"), ""
	if strings.ContainsAny(text, "eE") {
		f, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
		if err != nil {
			return n, false, nil
		}
		whole, mark = strconv.FormatFloat(f, 'f', -1, 64), '.'
	}
	if mark != 0 {
		whole, decimals, _ = strings.Cut(whole, string(mark))
		whole = joinThousands(whole, otherMark(mark))
	}
	if !isDigits(whole) || !isDigits(decimals) || len(whole)+len(decimals) == 0 {
		return n, false, nil
	}
	if decimals != "" {
		n.fraction, _ = strconv.ParseFloat("."+decimals, 64) // cannot fail on digits
	}
	if whole != "" {
		n.whole, err = strconv.ParseInt(whole, 10, 64)
	}
	return n, err == nil, nil
}

// joinThousands removes the separators from text, if each is followed by three characters.
func joinThousands(text string, separator byte) string {
	if strings.IndexByte(text, separator) < 0 {
		return text
	}
	groups := strings.Split(text, string(separator))
	for _, group := range groups[1:] {
		if len(group) != 3 {
			return text
		}
	}
	return strings.Join(groups, "")
}
