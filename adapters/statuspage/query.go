package statuspage

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// query is the parameters of a request. The page has no other state, and no paths.
type query struct {
	Source string
	filter
	Page int // of the items, from 0
	JSON bool

	// Action is the one to confirm in a GET, or to carry out in a POST.
	Action *action
	// Done is the action whose result the page reports.
	Done *action
	// Count is the most items that Action may change, or how many Done has changed.
	Count int
	// Until, unless it is zero, keeps Action from dead letters that are newer.
	Until time.Time
	// Serial, unless it is zero, makes Action work only once. See confirmedAction.
	Serial uint64
}

// parseQuery refuses unknown parameters if strict is set: in an action, a filter that
// is misspelled must not choose every item.
func parseQuery(values url.Values, strict bool) (query, error) {
	q := query{JSON: values.Get("format") == "json"}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value := values.Get(name)
		known, valid := q.set(name, value)
		switch {
		case known && !valid:
			return q, fmt.Errorf("the parameter %s cannot be %q", name, clip(value, maxNameBytes))
		case strict && !known:
			return q, fmt.Errorf("there is no parameter %q", clip(name, maxNameBytes))
		case strict && (isBlank(name, value) || len(values[name]) > 1):
			return q, fmt.Errorf("the parameter %s must have one value", name)
		}
	}
	q.Dead = q.Dead || (q.Action != nil && q.Action.onDeadLetters())
	return q, nil
}

// isBlank reports whether a parameter has the same effect as none.
func isBlank(name, value string) bool {
	return value == "" || (name == "q" && strings.TrimSpace(value) == "")
}

func (q *query) set(name, value string) (known, valid bool) {
	var err error
	valid = true
	switch name {
	case "source":
		q.Source = value
	case "list":
		q.Dead, valid = value == "dead", value == "dead" || value == "pending"
	case "q":
		q.Search = strings.TrimSpace(value)
	case "key":
		q.Key = value
	case "group":
		q.Group = value
	case "reason":
		q.Reason, valid = value, reasonLabels[value] != ""
	case "error":
		var kind uint64
		kind, err = strconv.ParseUint(value, 16, 64)
		q.Error, valid = errorKind(kind), kind != 0
	case "id":
		q.ID, err = strconv.ParseUint(value, 10, 64)
		valid = q.ID != 0
	case "page":
		q.Page, err = strconv.Atoi(value)
		q.Page, valid = q.Page-1, q.Page >= 1
	case "format":
		valid = value == "json" || value == "html"
	case "action":
		q.Action, valid = actions[value], actions[value] != nil
	case "done":
		q.Done, valid = actions[value], actions[value] != nil
	case "count":
		q.Count, err = strconv.Atoi(value)
		valid = q.Count >= 0
	case "serial":
		q.Serial, err = strconv.ParseUint(value, 10, 64)
	case "until":
		q.Until, err = time.Parse(time.RFC3339Nano, value)
	default:
		return false, false
	}
	return true, valid && err == nil
}

// Link returns a relative URL for the same source and filter, with changes. These are
// pairs of a parameter's name and its value. An empty value removes the parameter.
func (q query) Link(changes ...string) string {
	values := url.Values{"source": {q.Source}, "q": {q.Search}, "key": {q.Key}, "group": {q.Group}, "reason": {q.Reason}}
	if q.Dead {
		values.Set("list", "dead")
	}
	if q.Error != 0 {
		values.Set("error", q.Error.String())
	}
	if q.ID != 0 {
		values.Set("id", strconv.FormatUint(q.ID, 10))
	}
	for pair := range slices.Chunk(changes, 2) {
		values.Set(pair[0], pair[1])
	}
	maps.DeleteFunc(values, func(_ string, value []string) bool { return value[0] == "" })
	return "?" + values.Encode()
}

// Unfiltered returns the query for the whole of the same list.
func (q query) Unfiltered() query { return query{Source: q.Source, filter: filter{Dead: q.Dead}} }
