package statuspage

import (
	"bytes"
	"time"
	"unicode/utf8"

	"github.com/retrypipe/retrypipe/internal/inspect"
	"github.com/retrypipe/retrypipe/internal/redact"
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

	// In an outage most items have the same error, so what is known of the last one is kept.
	raw            string // its text, with any secrets
	kind           errorKind
	errorHasSearch bool
}

func newMatcher(f filter) *matcher {
	return &matcher{filter: f, lowerSearch: bytes.ToLower([]byte(f.Search)), kind: noError}
}

// match reports whether the filter chooses an item. If it does, m.raw and m.kind describe the item's error.
func (m *matcher) match(item *inspect.Item) bool {
	if differs(m.ID, item.ID) || differs(m.Key, item.Key) || differs(m.Group, item.Group) || differs(m.Reason, reasonOf(item)) {
		return false
	}
	if raw := textOf(item.Err, error.Error); raw != m.raw {
		m.raw, m.kind = raw, kindOf(raw, &m.buffer)
		// It must be in the redacted text too, or searches could reveal a secret letter by letter.
		if m.errorHasSearch = m.Search != "" && m.hasSearch(raw); m.errorHasSearch {
			redacted := textOf(item.Err, redact.Text)
			m.errorHasSearch = redacted == raw || m.hasSearch(redacted)
		}
	}
	return !differs(m.Error, m.kind) && (m.Search == "" || m.errorHasSearch || m.hasSearch(item.Key) || m.hasSearch(item.Group))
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
