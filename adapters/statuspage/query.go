package statuspage

import (
	"errors"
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

// parseQuery is strict with a POST: a filter that is misspelled or empty must not choose every item.
func parseQuery(values url.Values, post bool) (query, error) {
	q := query{JSON: values.Get("format") == "json"}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value := values.Get(name)
		if name == "q" {
			value = strings.TrimSpace(value)
		}
		switch known, valid := q.set(name, value); {
		case known && !valid:
			return q, fmt.Errorf("the parameter %s cannot be %q", name, clip(value, maxNameBytes))
		case post && !known:
			return q, fmt.Errorf("there is no parameter %q", clip(name, maxNameBytes))
		case post && (value == "" || len(values[name]) > 1):
			return q, fmt.Errorf("the parameter %s must have one value", name)
		}
	}
	switch a := q.Action; {
	case a == nil && post:
		return q, errors.New("the parameter action is missing; it must be retry, cancel, replay or purge")
	case a == nil:
	case post && a.Warning != "" && q.Count == 0:
		return q, fmt.Errorf("the parameter count is missing; %s needs the most items that it may change", a.Name)
	case a.onStage == nil:
		q.Dead = true
	case q.Dead:
		return q, fmt.Errorf("%s is for pending items, not for dead letters", a.Name)
	}
	return q, nil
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
		q.Search = value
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
