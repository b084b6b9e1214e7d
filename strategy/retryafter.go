package strategy

import (
	"math"
	"strconv"
	"strings"
	"time"
)

// The date forms of RFC 9110, section 5.6.7. GMT is literal, since HTTP allows no other zone.
const (
	imfDate     = "Mon, 02 Jan 2006 15:04:05 GMT"
	rfc850Date  = "Monday, 02-Jan-06 15:04:05 GMT"
	asctimeDate = "Mon Jan _2 15:04:05 2006"
)

// ParseRetryAfter reads the value of an HTTP Retry-After header as a wait from now.
//
// Outer white space aside, the value is a count of seconds in digits only, or a date in one of the three forms
// of RFC 9110. A date at or before now gives 0. A two-digit year is read as at most 50 years after now.
// Anything else, or a wait too long for a time.Duration, gives false.
func ParseRetryAfter(value string, now time.Time) (time.Duration, bool) {
	value = strings.TrimSpace(value)
	if seconds, err := strconv.ParseUint(value, 10, 64); err == nil {
		if seconds > math.MaxInt64/uint64(time.Second) {
			return 0, false
		}
		return time.Duration(seconds) * time.Second, true
	}
	date, ok := parseDate(value, now)
	wait := date.Sub(now)
	if !ok || wait == math.MaxInt64 { // Sub saturates
		return 0, false
	}
	return max(wait, 0), true
}

func parseDate(value string, now time.Time) (time.Time, bool) {
	var leap time.Duration
	if before, after, ok := strings.Cut(value, "23:59:60"); ok { // HTTP has leap seconds; time.Parse has none
		value, leap = before+"23:59:59"+after, time.Second
	}
	for _, layout := range []string{imfDate, rfc850Date, asctimeDate} {
		date, err := time.Parse(layout, value)
		// time.Parse also takes fractions of a second and runs of spaces, which change the length.
		if err != nil || lengthAfterWeekday(date.Format(layout)) != lengthAfterWeekday(value) {
			continue
		}
		if layout == rfc850Date {
			date = inLatestCentury(date, now.UTC().AddDate(50, 0, 0))
		}
		return date.Add(leap), true
	}
	return time.Time{}, false
}

func lengthAfterWeekday(date string) int { return len(date) - strings.IndexByte(date, ' ') }

// inLatestCentury moves date by whole centuries, as late as it can go without passing limit.
func inLatestCentury(date, limit time.Time) time.Time {
	years := limit.Year()/100*100 - date.Year()/100*100
	if date.AddDate(years, 0, 0).After(limit) {
		years -= 100
	}
	return date.AddDate(years, 0, 0)
}
