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
	"github.com/retrypipe/retrypipe/bench/sim"
	"github.com/retrypipe/retrypipe/strategy"
)

var errNoResponse = strategy.Unavailable(errors.New("no response"))

var (
	missingWords = []string{"", "-", "null", "nil", "none", "nan", "na", "n/a", `\n`}
	successWords = []string{"ok", "success", "succeeded"}
	// noResponse matches what tools log in place of a status: 0 in curl, k6 and Envoy, and a text in JMeter. nginx has 444
	// for a connection that it closed and 499 for one that the client closed, for which an AWS load balancer has 460.
	noResponse = regexp.MustCompile(`^(?:(?:0+|-1|444|460|499)(?:[.,]0+| \D*)?|non http response code.*|timeout|timed out|err|error|fail|failed|failure)$`)
	// statusCode matches "503", "503.0", "503 Service Unavailable" and "HTTP 503".
	statusCode = regexp.MustCompile(`^(?:http\S* )?([1-9]\d\d)(?:[.,]0+| \D*)?$`)
)

func isMissing(cell string) bool { return slices.Contains(missingWords, strings.ToLower(cell)) }

func (t *table) readStatuses(requests []sim.Request) error {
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
			meanings[cell] = meaning
		}
		requests[row].Err = meaning
	}
	return nil
}

// errorOfStatus leaves it to httpretry to say which codes are worth a retry, and which are the service's fault.
func errorOfStatus(text string) (meaning error, ok bool) { //nolint:revive // the error is the result, not a failure
	switch {
	case slices.Contains(successWords, text):
		return nil, true
	case isMissing(text) || noResponse.MatchString(text):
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
