package statuspage

import (
	"bytes"
	"time"
	"unicode/utf8"

	"github.com/retrypipe/retrypipe/internal/inspect"
	"github.com/retrypipe/retrypipe/stage"
)

// filter chooses items. A field that is zero chooses all.
type filter struct {
	Dead   bool   // the dead letters, in place of the pending items
	Search string // part of the key, the group or the error, in any letter case
	Key    string
	Group  string
	Reason string // see reasonOf
	Error  errorKind
	ID     uint64
}

// Narrows reports whether the filter leaves out any item of its list.
func (f filter) Narrows() bool { return f != filter{Dead: f.Dead} }

// inList returns the same filter for the dead letters, or for the pending items.
func (f filter) inList(dead bool) filter {
	f.Dead = dead
	return f
}

// reasonOf says in one word why an item is not finished, or why a dead letter gave up.
func reasonOf(item *inspect.Item) string {
	switch {
	case item.State == stage.Done:
		return item.Outcome.String()
	case item.State == stage.Running:
		return "running"
	case item.Hold != stage.NotHeld:
		return item.Hold.String()
	case item.State == stage.Waiting:
		return "backoff"
	}
	return "ready"
}

// sinceOf returns when an item was first called, or when a dead letter gave up. It is
// zero for an item that has not been called.
func sinceOf(item *inspect.Item) time.Time {
	if item.State == stage.Done {
		return item.Ended
	}
	return item.Progress.Began
}

// failedAt returns when an item last failed, or an earlier time if that is not known.
func failedAt(item *inspect.Item) time.Time {
	if p := &item.Progress; !p.Due.IsZero() {
		return p.Due.Add(-p.Previous)
	}
	return sinceOf(item)
}

// isHinted reports whether a server has told an item, or its group, to wait.
func isHinted(item *inspect.Item) bool {
	end := item.Progress.NotBefore
	return item.Hold == stage.HeldByHint || (!end.IsZero() && time.Until(end) > 0)
}

// matcher applies a filter during one scan.
type matcher struct {
	filter
	lowerSearch []byte
	buffer      []byte
	// In an outage most items have the same error, so the last one's facts are kept.
	last errorFacts
}

// errorFacts is what a scan needs to know of an error.
type errorFacts struct {
	raw       string
	kind      errorKind
	hasSearch bool
}

func newMatcher(f filter) *matcher {
	return &matcher{filter: f, lowerSearch: bytes.ToLower([]byte(f.Search)), last: errorFacts{kind: noError}}
}

// match reports whether the filter chooses an item. If it does, m.last describes the item's error.
func (m *matcher) match(item *inspect.Item) bool {
	if differs(m.ID, item.ID) || differs(m.Key, item.Key) || differs(m.Group, item.Group) || differs(m.Reason, reasonOf(item)) {
		return false
	}
	if raw := rawText(item.Err); raw != m.last.raw {
		m.last = errorFacts{raw, kindOf(raw), m.Search != "" && m.errorHasSearch(item.Err, raw)}
	}
	if differs(m.Error, m.last.kind) {
		return false
	}
	return m.Search == "" || m.last.hasSearch || m.hasSearch(item.Key) || m.hasSearch(item.Group)
}

// errorHasSearch accepts only what is in the redacted text too, or searches could reveal
// a secret letter by letter. The raw text goes first, since it is cheaper to get.
func (m *matcher) errorHasSearch(err error, raw string) bool {
	if !m.hasSearch(raw) {
		return false
	}
	redacted := redactedText(err)
	return redacted == raw || m.hasSearch(redacted)
}

// hasSearch lowers ASCII text in a buffer. strings.ToLower would allocate for each item,
// which BenchmarkMillionItems shows.
func (m *matcher) hasSearch(text string) bool {
	m.buffer = append(m.buffer[:0], text...)
	for i, c := range m.buffer {
		if c >= utf8.RuneSelf {
			return bytes.Contains(bytes.ToLower(m.buffer), m.lowerSearch)
		}
		if 'A' <= c && c <= 'Z' {
			m.buffer[i] += 'a' - 'A'
		}
	}
	return bytes.Contains(m.buffer, m.lowerSearch)
}

// differs reports whether a filter's field is set, and has another value than the item's.
func differs[T comparable](wanted, actual T) bool {
	var unset T
	return wanted != unset && wanted != actual
}
