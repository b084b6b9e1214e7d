package natsretry

import (
	"slices"
	"strings"
)

const everything = ">"

// literal reports whether subject can be published to.
func literal(subject string) bool {
	return !strings.ContainsAny(subject, " \t\r\n") &&
		!slices.ContainsFunc(strings.Split(subject, "."), func(token string) bool {
			return token == "" || token == "*" || token == everything
		})
}

// overlaps reports whether some subject matches both pattern and one of others.
// An empty pattern is every subject, as in a stream's settings.
func overlaps(pattern string, others ...string) bool {
	return slices.ContainsFunc(others, func(other string) bool {
		if pattern == "" || other == "" {
			return true
		}
		a, b := strings.Split(pattern, "."), strings.Split(other, ".")
		for i := range min(len(a), len(b)) {
			if a[i] == everything || b[i] == everything {
				return true
			}
			if a[i] != b[i] && a[i] != "*" && b[i] != "*" {
				return false
			}
		}
		return len(a) == len(b)
	})
}

// mapped returns a pattern for what subject becomes under a subject transform,
// and whether that applies to it. It errs towards too wide a pattern.
func mapped(subject, source, destination string) (string, bool) {
	if !overlaps(subject, source) {
		return subject, false
	}
	if destination == "" || destination == source {
		return subject, true
	}
	if computed := strings.IndexAny(destination, "{$"); computed >= 0 {
		return destination[:strings.LastIndex(destination[:computed], ".")+1] + everything, true
	}
	return destination, true
}
