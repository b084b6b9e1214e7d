package httpretry

import (
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/strategy"
)

// retryAfter returns the wait that a response asks for. The headers in
// milliseconds, which OpenAI and Azure send, are more exact and so come first.
func retryAfter(header http.Header, injected clock.Clock) (time.Duration, bool) {
	for _, name := range []string{"Retry-After-Ms", "X-Ms-Retry-After-Ms"} {
		if wait, ok := parseMilliseconds(header.Get(name)); ok {
			return wait, true
		}
	}
	if value := header.Get("Retry-After"); value != "" {
		return strategy.ParseRetryAfter(value, responseTime(header, injected))
	}
	return 0, false
}

func parseMilliseconds(value string) (time.Duration, bool) {
	if value == "" {
		return 0, false
	}
	milliseconds, err := strconv.ParseFloat(value, 64)
	wait := milliseconds * float64(time.Millisecond)
	return time.Duration(wait), err == nil && wait >= 0 && wait < math.MaxInt64
}

// responseTime is what a Retry-After date is measured from. The server's Date
// is preferred to the local time, so that skew between the two changes nothing.
func responseTime(header http.Header, injected clock.Clock) time.Time {
	if injected != nil {
		return injected.Now()
	}
	if date, err := http.ParseTime(header.Get("Date")); err == nil {
		return date
	}
	return time.Now()
}
