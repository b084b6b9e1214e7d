package strategy_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retrypipe/retrypipe/strategy"
)

var now = time.Date(2030, time.March, 5, 12, 0, 0, 0, time.UTC)

var hints = map[string]time.Duration{
	"0":                                0,
	" 120\r\n":                         2 * time.Minute,
	"007":                              7 * sec,
	"9223372036":                       9223372036 * sec,
	"Tue, 05 Mar 2030 12:00:30 GMT":    30 * sec,
	"Tuesday, 05-Mar-30 12:00:30 GMT":  30 * sec,
	"Tue Mar  5 12:00:30 2030":         30 * sec,
	"Fri Mar 15 12:00:00 2030":         240 * time.Hour,
	"Tue, 05 Mar 2030 23:59:60 GMT":    12 * time.Hour,
	"Tue, 05 Mar 2030 12:00:00 GMT":    0,
	"Sun, 06 Nov 1994 08:49:37 GMT":    0,
	"Mon, 01 Jan 0001 00:00:00 GMT":    0,
	"Sunday, 06-Nov-94 08:49:37 GMT":   0,
	"Tuesday, 05-Mar-80 12:00:00 GMT":  now.AddDate(50, 0, 0).Sub(now),
	"Thursday, 06-Mar-80 12:00:00 GMT": 0,
}

var notHints = []string{
	"", " ", "-5", "+5", "1.5", "1e3", "0x10", "1_000", "5s", "1, 2", "٣", "9223372037", "9007199254740",
	"99999999999999999999999", "2030-03-05T12:00:30Z", "Tue, 05 Mar 2030 12:00:30 PST", "Tuesday, 05-Mar-30 12:00:30 PST",
	"Tue, 05 Mar 2030 12:00:30.5 GMT", "Sat, 30 Feb 2030 12:00:30 GMT", "Fri, 31 Dec 9999 23:59:59 GMT",
}

func TestRetryAfterTakesSecondsAndTheThreeDateForms(t *testing.T) {
	for value, want := range hints {
		got, ok := strategy.ParseRetryAfter(value, now.In(time.FixedZone("east", 9*3600)))
		require.True(t, ok, value)
		require.Equal(t, want, got, value)
	}
}

func TestRetryAfterRefusesAnythingElse(t *testing.T) {
	for _, value := range notHints {
		got, ok := strategy.ParseRetryAfter(value, now)
		require.False(t, ok, value)
		require.Zero(t, got)
	}
}

func TestATwoDigitYearIsReadAsUpToFiftyYearsAhead(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const year = 365 * 24 * 3600
		now := time.Unix(rapid.Int64Range(0, 200*year).Draw(t, "now"), 0).UTC()
		wait := time.Duration(rapid.Int64Range(-49*year, 50*year).Draw(t, "wait")) * sec
		for _, layout := range []string{"Monday, 02-Jan-06 15:04:05 GMT", http.TimeFormat, time.ANSIC} {
			got, ok := strategy.ParseRetryAfter(now.Add(wait).Format(layout), now)
			require.True(t, ok)
			require.Equal(t, max(wait, 0), got)
		}
	})
}

func FuzzParseRetryAfter(f *testing.F) {
	for value := range hints {
		f.Add(value)
	}
	for _, value := range notHints {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		wait, ok := strategy.ParseRetryAfter(value, now)
		if !ok {
			require.Zero(t, wait)
			return
		}
		require.GreaterOrEqual(t, wait, time.Duration(0))
		require.Zero(t, wait%sec)
		if value = strings.TrimSpace(value); strings.Trim(value, "0123456789") != "" {
			_, err := http.ParseTime(strings.Replace(value, ":60", ":59", 1))
			require.NoError(t, err, "net/http does not take this as a date")
		}
	})
}
