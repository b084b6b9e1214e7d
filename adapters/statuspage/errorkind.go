package statuspage

import (
	"hash/crc32"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// errorKind is the same for errors whose texts differ only in variable words: those with
// digits, URLs and mail addresses. So "order 17: timeout" and "order 18: timeout" are of
// one kind. Status and error codes are kept, so a 429 is not of the kind of a 503.
//
// It is a hash of the other words. Zero is not a kind.
type errorKind uint64

// castagnoli gives the hash that processors compute themselves; see BenchmarkMillionItems.
var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// noError is the kind of the items that have no error.
var noError = kindOf("", new([]byte))

func (k errorKind) MarshalText() ([]byte, error) { return []byte(k.String()), nil }
func (k errorKind) String() string               { return strconv.FormatUint(uint64(k), 16) }
func (k errorKind) IsNone() bool                 { return k == noError }

// kindOf returns the kind of an error's text. It uses buffer as its workspace.
func kindOf(text string, buffer *[]byte) errorKind {
	kept, previous := (*buffer)[:0], ""
	if text != "" { // An error of only variable words is still an error.
		kept = append(kept, ' ')
	}
	for text != "" {
		word, rest, variable := cutWord(text)
		if word != "" && (!variable || isCode(previous, word, rest)) {
			kept = append(append(kept, word...), ' ')
		}
		if text = rest; word != "" {
			previous = word
		}
	}
	*buffer = kept
	return errorKind(crc32.Checksum(kept, castagnoli)) + 1
}

// cutWord splits text after its first word, which may be empty, and reports whether that
// is variable. A byte outside ASCII is a word of its own, since Chinese has no spaces.
func cutWord(text string) (word, rest string, variable bool) {
	inURL := false
	for i := range len(text) {
		switch c := text[i]; c {
		case ' ', '\n', '\t', '"', '\\':
			return text[:i], text[i+1:], variable
		case ':', '=', ',', '(', ')', '[', ']', '{', '}':
			if inURL = inURL || strings.HasPrefix(text[i:], "://"); !inURL {
				return text[:i], text[i+1:], variable
			}
			variable = true
		case '0', '1', '2', '3', '4', '5', '6', '7', '8', '9', '@':
			variable = true
		default:
			if c >= utf8.RuneSelf {
				return text[:max(i, 1)], text[max(i, 1):], variable
			}
		}
	}
	return text, "", variable
}

var endingsBeforeCodes = []string{"status", "code", "http", "http/1.1", "sqlstate", "errno", "error", "returned"}

// isCode reports whether a word is a status or an error code, judging by its neighbors.
func isCode(previous, word, rest string) bool {
	const longestCode = 8
	if len(word) > longestCode {
		return false
	}
	if slices.ContainsFunc(endingsBeforeCodes, func(ending string) bool {
		return len(previous) >= len(ending) && strings.EqualFold(previous[len(previous)-len(ending):], ending)
	}) {
		return true
	}
	if len(word) != len("503") {
		return false
	}
	status, _ := strconv.Atoi(word) // Zero is no status.
	phrase := http.StatusText(status)
	return phrase != "" && (previous == "" || strings.HasPrefix(rest, phrase) || strings.HasPrefix(rest, "{"))
}
