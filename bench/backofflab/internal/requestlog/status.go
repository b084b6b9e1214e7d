package requestlog

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
)

var errNoResponse = errors.New("no response")

var (
	missingWords = []string{"", "-", "null", "nil", "none", "nan", "na", "n/a", `\n`}
	successWords = []string{"ok", "success", "succeeded"}
	// 0 is what curl and Envoy log when there is no response. 499 is what nginx logs when the client stops waiting.
	noResponseWords = []string{"0", "000", "0.0", "-1", "499", "499.0", "timeout", "timed out", "error", "err", "fail", "failed", "failure"}

	// statusCode matches "503", "503.0", "503 Service Unavailable" and "HTTP 503".
	statusCode = regexp.MustCompile(`^(?:http\S* )?([1-9]\d\d)(?:[.,]0+| \D*)?$`)
)

func isMissing(cell string) bool { return slices.Contains(missingWords, strings.ToLower(cell)) }

func (l *Log) readStatuses(t *table, _ Format) error {
	c := &t.status
	if !slices.ContainsFunc(c.cells, func(cell string) bool { return !isMissing(cell) }) {
		return fmt.Errorf("the column %.60q has no values; name the right one with --status-column", c.name)
	}
	meanings := map[string]error{}
	for row, cell := range c.cells {
		meaning, known := meanings[cell]
		if !known {
			var ok bool
			meaning, ok = errorOfStatus(strings.ToLower(cell))
			if !ok {
				return fmt.Errorf("%s; it must be an HTTP status such as 200 or 503, or one of ok, error and timeout", t.describe(c, row))
			}
			if isMissing(cell) || cell == "0" {
				l.note("%s. Such rows are read as requests that got no response.", t.describe(c, row))
			}
			meanings[cell] = meaning
		}
		l.Requests[row].Err = meaning
	}
	return nil
}

// errorOfStatus leaves it to httpretry to say which codes are worth a retry.
func errorOfStatus(text string) (meaning error, ok bool) { //nolint:revive // the error is the result, not a failure
	switch {
	case slices.Contains(successWords, text):
		return nil, true
	case isMissing(text) || slices.Contains(noResponseWords, text):
		return errNoResponse, true
	}
	match := statusCode.FindStringSubmatch(text)
	if match == nil {
		return nil, false
	}
	code, _ := strconv.Atoi(match[1]) // cannot fail on three digits
	if code < http.StatusBadRequest {
		return nil, true
	}
	return httpretry.Check(&http.Response{StatusCode: code, Body: http.NoBody}, nil), true
}
