package statuspage

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/retrypipe/retrypipe/internal/redact"
)

// errorKind is the same for errors whose texts differ only in particulars: words with
// digits, URLs, mail addresses and quoted text. So "order 17: timeout" and "order 18:
// timeout" are of one kind. Status and error codes are no particulars, so a 429 is not
// of the kind of a 503.
//
// It is a hash of the other words. Zero is not a kind.
type errorKind uint64

// maxErrorBytes is how much of an error's text is grouped by, searched and shown.
const maxErrorBytes = 1024

// The constants of the 64-bit FNV-1a hash. hash/fnv would allocate for each word.
const (
	noError  errorKind = 14695981039346656037 // the hash of no words
	fnvPrime errorKind = 1099511628211
)

func (k errorKind) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

func (k errorKind) String() string { return strconv.FormatUint(uint64(k), 16) }

// IsNone reports whether k is the kind of the items that have no error.
func (k errorKind) IsNone() bool { return k == noError }

func (k errorKind) with(word string) errorKind {
	for i := range len(word) {
		k = (k ^ errorKind(word[i])) * fnvPrime
	}
	return (k ^ ' ') * fnvPrime
}

func kindOf(text string) errorKind {
	kind, previous := noError, ""
	for text != "" {
		word, rest, particular := cutWord(text)
		if particular && !isCode(previous, word, rest) {
			kind = kind.with("")
		} else {
			kind = kind.with(word)
		}
		previous, text = word, rest
	}
	return kind
}

// cutWord splits text after its first word, and reports whether that may be a
// particular. Quoted text is one word.
func cutWord(text string) (word, rest string, particular bool) {
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted, particular = !quoted, true
		case quoted:
			if c == '\\' {
				i++
			}
		case c == ' ' || c == '=' || c == '\n':
			return text[:i], text[i+1:], particular
		case '0' <= c && c <= '9', c == '@', c == ':' && strings.HasPrefix(text[i:], "://"):
			particular = true
		}
	}
	return text, "", particular
}

var wordsBeforeCodes = []string{"status", "code", "statuscode", "http", "http/1.1", "sqlstate", "errno", "error", "returned"}

// isCode reports whether a word is a status or an error code, judging by its neighbors.
func isCode(previous, word, rest string) bool {
	const longestCode = len("(40P01):")
	if len(word) > longestCode || word[0] == '"' {
		return false
	}
	previous = trimPunctuation(previous)
	if slices.ContainsFunc(wordsBeforeCodes, func(w string) bool { return len(w) == len(previous) && strings.EqualFold(w, previous) }) {
		return true
	}
	word = trimPunctuation(word)
	if len(word) != len("503") {
		return false
	}
	status, _ := strconv.Atoi(word) // Zero is no status.
	phrase := http.StatusText(status)
	return phrase != "" && strings.HasPrefix(rest, phrase)
}

func trimPunctuation(word string) string {
	return strings.TrimFunc(word, func(r rune) bool { return r == '(' || r == ')' || r == ':' || r == ',' })
}

// rawText returns the start of an error's text, which may hold secrets.
func rawText(err error) string {
	if err == nil {
		return ""
	}
	text := guarded(err.Error)
	return text[:min(len(text), maxErrorBytes)]
}

// shownText returns an error's text as a viewer may see it.
func shownText(err error) string {
	if err == nil {
		return ""
	}
	return clip(guarded(func() string { return redact.Text(err) }), maxErrorBytes)
}

// guarded calls the user's code. A panic in a scan would otherwise end the process.
func guarded(text func() string) (result string) {
	defer func() {
		if p := recover(); p != nil {
			result = fmt.Sprintf("(panic: %v)", p)
		}
	}()
	return text()
}
