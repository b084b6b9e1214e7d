package statuspage

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/retrypipe/retrypipe/internal/inspect"
	"github.com/retrypipe/retrypipe/stage"
)

// action is something that a viewer can do to all the items that match a filter.
type action struct {
	Name       string // in a URL
	Verb, Past string
	// Warning is shown with the count, for the viewer to confirm. An action without one needs no confirmation.
	Warning  string
	Destroys bool

	onStage func(inspect.Stage, func(stage.Status[any]) bool) int // nil for an action on dead letters
	onStore func(inspect.Store, context.Context, ...uint64) (int, error)
}

var actions = map[string]*action{
	"retry": {
		Name: "retry", Verb: "Retry", Past: "Ended the wait of",
		onStage: inspect.Stage.RetryWhere, onStore: inspect.Store.RetryNow,
	},
	"cancel": {
		Name: "cancel", Verb: "Cancel", Past: "Canceled", Destroys: true,
		Warning: "Canceled items are not delivered, and leave no dead letter. This cannot be undone.",
		onStage: inspect.Stage.CancelWhere, onStore: inspect.Store.Cancel,
	},
	"replay": {
		Name: "replay", Verb: "Replay", Past: "Replayed",
		Warning: "Replayed items are delivered again, with all their attempts, in the order of each key.",
		onStore: inspect.Store.Replay,
	},
	"purge": {
		Name: "purge", Verb: "Purge", Past: "Purged", Destroys: true,
		Warning: "Purged dead letters are deleted. This cannot be undone.",
		onStore: inspect.Store.Purge,
	},
}

func (a *action) onDeadLetters() bool { return a.onStage == nil }

// confirmation is what an action would change.
type confirmation struct {
	Count int `json:"count"`
	// Post is the relative URL that carries it out. It is empty if nothing matches.
	Post string `json:"post,omitempty"`
}

var errStaleConfirmation = refuse(http.StatusConflict,
	"this confirmation was used already, or another action or a restart came after it; look at the items again")

// checkAction refuses an action that the page or its source does not offer.
func (p *Page) checkAction(q query, e *entry) error {
	switch {
	case !p.config.Actions:
		return errReadOnly
	case q.Action == nil:
		return refuse(http.StatusBadRequest, "the parameter action is missing; it must be retry, cancel, replay or purge")
	case e == nil:
		return refuse(http.StatusBadRequest, "the parameter source is missing; an action needs one")
	case q.Dead && !q.Action.onDeadLetters():
		return refuse(http.StatusBadRequest, "%s is for pending items, not for dead letters", q.Action.Name)
	}
	return nil
}

// confirm counts every item that an action would change, however long that takes.
func (p *Page) confirm(ctx context.Context, v *view, e *entry) error {
	q, serial := v.Query, strconv.FormatUint(e.serial.Load(), 10)
	s := startScan(ctx, e.source, q.filter)
	<-s.done
	found := s.soFar()
	if !found.complete {
		return fmt.Errorf("the items cannot be counted: %s", shownText(cmp.Or(found.err, ctx.Err())))
	}
	v.Sources = []sourceReport{p.report(e, q, found, true)}
	v.Confirm = &confirmation{Count: found.matched}
	if found.matched == 0 {
		return nil
	}
	until := ""
	if q.Dead {
		until = found.newest.UTC().Format(time.RFC3339Nano)
	}
	v.Confirm.Post = q.Link("action", q.Action.Name, "count", strconv.Itoa(found.matched), "until", until, "serial", serial)
	return nil
}

// act carries out an action. Items keep coming while a viewer reads a confirmation, so
// it changes no more than the count that was shown, and a second click changes nothing.
func (p *Page) act(w http.ResponseWriter, r *http.Request, q query, e *entry) error {
	if q.Action.Warning != "" && q.Count == 0 {
		return refuse(http.StatusBadRequest, "the parameter count is missing; %s needs the most items that it may change", q.Action.Name)
	}
	if q.Serial != 0 {
		unused := e.serial.CompareAndSwap(q.Serial, q.Serial+1)
		if !unused {
			return errStaleConfirmation
		}
	}
	m, chosen := newMatcher(q.filter), 0
	n, err := e.source.apply(r.Context(), q.Action, func(item *inspect.Item) bool {
		enough := q.Count > 0 && chosen == q.Count
		tooNew := !q.Until.IsZero() && item.Ended.After(q.Until)
		if enough || tooNew || !m.match(item) {
			return false
		}
		chosen++
		return true
	})
	e.scans.clear()
	if err != nil {
		return fmt.Errorf("%s failed after %s: %s", q.Action.Name, countOf(n, q.Dead), shownText(err))
	}
	if q.JSON {
		writeJSON(w, http.StatusOK, map[string]int{"count": n})
		return nil
	}
	// http.Redirect would add the request's path, which is wrong behind a proxy or StripPrefix.
	w.Header().Set("Location", q.Link("done", q.Action.Name, "count", strconv.Itoa(n)))
	w.WriteHeader(http.StatusSeeOther)
	return nil
}
