package requestlog

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
)

var units = map[string]time.Duration{
	"ns": time.Nanosecond, "nsec": time.Nanosecond, "nanos": time.Nanosecond, "nanosecs": time.Nanosecond, "nanoseconds": time.Nanosecond,
	"us": time.Microsecond, "usec": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond,
	"micros": time.Microsecond, "microsecs": time.Microsecond, "microseconds": time.Microsecond,
	"ms": time.Millisecond, "msec": time.Millisecond, "millis": time.Millisecond, "millisecs": time.Millisecond, "milliseconds": time.Millisecond,
	"s": time.Second, "sec": time.Second, "secs": time.Second, "seconds": time.Second,
	"days": 24 * time.Hour,
}

// wordInName splits "took_us", "durationMs" and "durationMS" in two. A single capital at the end stays with its word.
var wordInName = regexp.MustCompile(`\p{Lu}*[\p{Ll}\d]+(?:\p{Lu}\b)?|\p{Lu}+`)

// unitInName returns the unit that ends a column's name, or else 0.
func unitInName(name string) time.Duration {
	words := append([]string{"", ""}, wordInName.FindAllString(name, -1)...)
	before, last := strings.ToLower(words[len(words)-2]), strings.ToLower(words[len(words)-1])
	if units[before+"s"] != 0 && units[last] == time.Second { // "milliSeconds" or "u_sec"
		return units[before+"s"]
	}
	return units[last]
}

// number is a decimal number that is 0 or more. A float64 alone would round a Unix time in nanoseconds.
type number struct {
	whole    int64
	fraction float64
}

// times returns n times a unit, or false if that is too long for a Duration.
func (n number) times(unit time.Duration) (time.Duration, bool) {
	return time.Duration(n.whole)*unit + time.Duration(math.Round(n.fraction*float64(unit))), n.whole < int64(math.MaxInt64/unit)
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

// decimalMark returns that of the column's first number that can be read in only one way. In "1.234" and "1,234" the
// mark may begin the decimals or separate the thousands, but a dot is safe in a file whose delimiter is a comma.
func (t *table) decimalMark(c *column) (mark string, err error) {
	if t.format.DecimalMark != "" {
		return t.format.DecimalMark, nil
	}
	for row, cell := range c.cells {
		if !strings.ContainsAny(cell, ".,") {
			continue
		}
		text, _ := cutUnit(cell)
		_, withDot := parseNumber(text, ".")
		_, withComma := parseNumber(text, ",")
		switch {
		case withDot && !withComma:
			return ".", nil
		case withComma && !withDot:
			return ",", nil
		case withDot && err == nil && (t.header.delimiter != ',' || strings.Contains(text, ",")):
			err = fmt.Errorf("%s: the mark could begin the decimals or separate the thousands; give --decimal-mark . or ,", t.describe(c, row))
		}
	}
	return ".", err
}

// grouped matches, for each decimal mark, a whole number whose thousands are separated by the other.
var grouped = map[string]*regexp.Regexp{
	".": regexp.MustCompile(`^[1-9]\d{0,2}(?:,\d{3})+$`),
	",": regexp.MustCompile(`^[1-9]\d{0,2}(?:\.\d{3})+$`),
}

// parseNumber returns false if text is no number with this decimal mark, or is negative.
func parseNumber(text, mark string) (n number, ok bool) {
	whole, decimals, _ := strings.Cut(strings.TrimPrefix(text, "+"), mark)
	if strings.ContainsAny(text, "eE") {
		f, err := strconv.ParseFloat(strings.Replace(text, mark, ".", 1), 64)
		if err != nil || strings.ContainsAny(whole, ".,") {
			return n, false
		}
		whole, decimals, _ = strings.Cut(strconv.FormatFloat(f, 'f', -1, 64), ".")
	}
	if strings.ContainsAny(whole, ".,") && grouped[mark].MatchString(whole) {
		whole = bare(whole)
	}
	if digits := whole + decimals; digits == "" || strings.Trim(digits, "0123456789") != "" {
		return n, false
	}
	var err error
	n.fraction, _ = strconv.ParseFloat("0."+decimals, 64) // cannot fail on digits
	n.whole, err = strconv.ParseInt("0"+whole, 10, 64)
	return n, err == nil
}
