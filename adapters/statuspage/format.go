package statuspage

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const (
	maxNameBytes    = 120  // shown of a key or a group
	maxLinkBytes    = 2048 // a longer key or group gets no link, since proxies refuse long URLs
	maxContentBytes = 2048
)

var reasonLabels = map[string]string{
	"running":    "In a call",
	"ready":      "Wants a worker",
	"backoff":    "Backing off",
	"key":        "Behind its key",
	"group":      "Group at its limit",
	"hint":       "Server said to wait",
	"gate":       "Paused",
	"breaker":    "Held by breaker",
	"batch":      "Batch is filling",
	"not_before": "Scheduled",
	"again":      "Not done yet",

	"exhausted":       "Out of attempts",
	"declined":        "Declined",
	"expired":         "Expired",
	"over_budget":     "Over budget",
	"callback_failed": "Callback failed",
	"panicked":        "Panicked",
}

// healthLabel turns such as "not_running" into "Not running".
func healthLabel(health string) string {
	return strings.ToUpper(health[:1]) + strings.ReplaceAll(health[1:], "_", " ")
}

// clip cuts text to a number of bytes, between characters, and marks the cut.
func clip(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}

// printable replaces invalid UTF-8, and the characters that could hide or reorder the
// text around them, with U+FFFD.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Bidi_Control, r) || (unicode.IsControl(r) && !unicode.IsSpace(r)) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// withCommas formats a count, as in "1,234,567".
func withCommas[N int | int64](n N) string {
	digits := strconv.FormatInt(int64(n), 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// countOf returns such as "1 item" or "2 dead letters".
func countOf(n int, dead bool) string {
	noun := " item"
	if dead {
		noun = " dead letter"
	}
	if n != 1 {
		noun += "s"
	}
	return withCommas(n) + noun
}

// shortDuration formats a duration in its two largest units, as in "3h 20m".
func shortDuration(d time.Duration) string {
	const minute, hour, day = 60, 60 * 60, 24 * 60 * 60
	switch s := int64(max(d, 0) / time.Second); {
	case s < minute:
		return fmt.Sprintf("%ds", s)
	case s < hour:
		return fmt.Sprintf("%dm %ds", s/minute, s%minute)
	case s < day:
		return fmt.Sprintf("%dh %dm", s/hour, s%hour/minute)
	default:
		return fmt.Sprintf("%dd %dh", s/day, s%day/hour)
	}
}

// dueText says when a wait ends.
func dueText(due time.Time) string {
	if wait := time.Until(due); wait >= time.Second {
		return "in " + shortDuration(wait)
	}
	return "now"
}
