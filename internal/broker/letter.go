// Package broker has what the adapters for Kafka and JetStream share.
package broker

import (
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/retrypipe/retrypipe/pipeline"
)

// The headers that a dead letter has on every broker.
const (
	HeaderTime     = "Retrypipe-Time"
	HeaderStage    = "Retrypipe-Stage"
	HeaderError    = "Retrypipe-Error"
	HeaderOutcome  = "Retrypipe-Outcome"
	HeaderAttempts = "Retrypipe-Attempts"

	// OriginalPrefix goes before the original's headers whose names a letter may use itself.
	OriginalPrefix = "Retrypipe-Original-"
)

// MaxErrorSize is the most bytes of an error that a letter keeps.
const MaxErrorSize = 1 << 10

// A Header is a name and its value.
type Header struct{ Name, Value string }

// FailureHeaders returns the headers that say when a message was stored, and why it failed.
// The error is cut at errorSize bytes, and the stage, if there is one, at a quarter of that.
func FailureHeaders(stored time.Time, f pipeline.Failure, errorSize int) []Header {
	headers := []Header{{HeaderTime, stored.UTC().Format(time.RFC3339Nano)}}
	if f.Stage != "" {
		headers = append(headers, Header{HeaderStage, oneLine(f.Stage, errorSize/4)})
	}
	return append(headers,
		Header{HeaderError, oneLine(fmt.Sprint(f.Err), errorSize)},
		Header{HeaderOutcome, f.Outcome.String()},
		Header{HeaderAttempts, strconv.Itoa(f.Attempts)})
}

// oneLine returns at most size bytes of text, in UTF-8 and with nothing that could end a header.
func oneLine(text string, size int) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, strings.ToValidUTF8(text[:min(len(text), size)], ""))
}

// NamesInLetter maps the names of a message's headers to their names in its dead letter.
// A header that is not in the map is left out.
//
// A name that starts with "Retrypipe-", or with one of reserved, gets OriginalPrefix. If the
// message was a letter already, only the oldest header of each such name is kept. So however
// often a letter is replayed, it has its first origin and its last, and does not grow.
func NamesInLetter(names iter.Seq[string], reserved ...string) map[string]string {
	inLetter := map[string]string{}
	oldest := map[string]string{} // for each name without prefixes, the one with the most
	for name := range names {
		bare := name
		for strings.HasPrefix(bare, OriginalPrefix) {
			bare = bare[len(OriginalPrefix):]
		}
		isReserved := hasPrefixFold(name, "Retrypipe-")
		for _, prefix := range reserved {
			isReserved = isReserved || hasPrefixFold(name, prefix)
		}
		if !isReserved {
			inLetter[name] = name
		} else if len(name) > len(oldest[bare]) {
			oldest[bare] = name
		}
	}
	for bare, name := range oldest {
		inLetter[name] = OriginalPrefix + bare
	}
	return inLetter
}

func hasPrefixFold(s, prefix string) bool {
	return strings.EqualFold(s[:min(len(s), len(prefix))], prefix)
}
