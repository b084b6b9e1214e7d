package statuspage

import (
	"slices"
	"time"
)

const (
	// stuckAfter is how long items must have been failing to count as stuck, if nothing holds them.
	stuckAfter = time.Minute
	// stuckRows is how many rows fit on the first screen.
	stuckRows = 5
)

// withOutages gives each group whose breaker is open that reason, and the breaker's latest
// error. Its items may all be backing off, and their own errors may be much older.
func withOutages(groups []bucket, breakerErrs map[string]error) []bucket {
	groups = slices.Clone(groups)
	for i, g := range groups {
		if err := breakerErrs[g.Group]; err != nil {
			groups[i].Reason, groups[i].latest = "breaker", err
		}
	}
	return groups
}

// stuckOf returns the rows of the banner: the whole source if its own breaker is open, or
// else the groups that are stuck, or else the causes. They describe pending items, so the
// banner leaves with them, and its ages outlast a restart.
func stuckOf(pending *summary, breakerErrs map[string]error) []bucket {
	if err := breakerErrs[""]; err != nil && pending.Matched > 0 {
		whole := bucket{cause: cause{Reason: "breaker"}, Count: pending.Matched, latest: err}
		for _, b := range pending.Causes {
			if b.latest != nil {
				whole.Since = earliest(whole.Since, b.Since)
			}
		}
		return []bucket{whole}
	}
	if groups := onlyStuck(withOutages(pending.Groups, breakerErrs)); len(groups) > 0 {
		return groups
	}
	return onlyStuck(pending.Causes)
}

// onlyStuck returns the buckets that are blocked, and then those that have long been failing.
func onlyStuck(buckets []bucket) []bucket {
	var blocked, failing []bucket
	for _, b := range buckets {
		if b.Reason == "breaker" || b.Reason == "hint" || b.Reason == "gate" {
			blocked = append(blocked, b)
		} else if b.latest != nil && !b.Since.IsZero() && time.Since(b.Since) >= stuckAfter {
			failing = append(failing, b)
		}
	}
	return append(blocked, failing...)
}
