package statuspage

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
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

	onStage func(controls, func(stage.Status[any]) bool) int // nil for an action on dead letters
	onStore func(inspect.Store, context.Context, ...uint64) (int, error)
}

var actions = map[string]*action{
	"retry": {
		Name: "retry", Verb: "Retry", Past: "Ended the wait of",
		onStage: controls.RetryWhere, onStore: inspect.Store.RetryNow,
	},
	"cancel": {
		Name: "cancel", Verb: "Cancel", Past: "Canceled", Destroys: true,
		Warning: "Canceled items are not delivered, and leave no dead letter. This cannot be undone.",
		onStage: controls.CancelWhere, onStore: inspect.Store.Cancel,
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
	"another action or a restart came after this confirmation; look at the items again")

// confirmedAction makes a confirmation work once, and keeps its result for a second click.
type confirmedAction struct {
	// serial is in the URL of each confirmation, and moves on when one is used. It starts
	// at random, so that one from before a restart, or from another replica, does not fit.
	serial atomic.Uint64

	mu    sync.Mutex // held during the action
	query query
	count int
	err   error
}

func (c *confirmedAction) once(q query, act func() (int, error)) (int, error) {
	if q.Serial == 0 {
		return act()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if q != c.query {
		if !c.serial.CompareAndSwap(q.Serial, q.Serial+1) {
			return 0, errStaleConfirmation
		}
		c.query = q
		c.count, c.err = act()
	}
	return c.count, c.err
}

// checkAction refuses an action that the page or its source does not offer.
func (p *Page) checkAction(q query, e *entry) error {
	switch {
	case !p.config.Actions:
		return errReadOnly
	case q.Action == nil:
		return refuse(http.StatusBadRequest, "the parameter action is missing; it must be retry, cancel, replay or purge")
	case e == nil:
		return refuse(http.StatusBadRequest, "the parameter source is missing; an action needs one")
	case !e.source.hasActions():
		return refuse(http.StatusBadRequest, "this source has no RetryWhere and CancelWhere, and so no actions")
	case q.Dead && !q.Action.onDeadLetters():
		return refuse(http.StatusBadRequest, "%s is for pending items, not for dead letters", q.Action.Name)
	}
	return nil
}

// confirm counts every item that an action would change, however long that takes.
func (p *Page) confirm(ctx context.Context, v *view, e *entry) error {
	q, serial := v.Query, strconv.FormatUint(e.confirmed.serial.Load(), 10)
	found := startScan(ctx, e.source, q.filter).await(ctx)
	if !found.complete {
		return fmt.Errorf("the items cannot be counted: %s", shownText(cmp.Or(found.err, ctx.Err())))
	}
	pending := found
	if q.Dead {
		pending = &summary{}
	}
	v.Sources = []sourceReport{p.report(e, q, pending, found)}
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

// act carries out an action, and answers with its result.
func (p *Page) act(w http.ResponseWriter, r *http.Request, q query, e *entry) error {
	if q.Action.Warning != "" && q.Count == 0 {
		return refuse(http.StatusBadRequest, "the parameter count is missing; %s needs the most items that it may change", q.Action.Name)
	}
	// A second click, or closing the tab, ends the request. That must not leave the action half done.
	n, err := e.confirmed.once(q, func() (int, error) { return e.apply(context.WithoutCancel(r.Context()), q) })
	if err != nil {
		return err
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

// apply returns how many items an action changed. Items keep coming while a viewer reads
// a confirmation, so it changes no more than the count that was shown.
func (e *entry) apply(ctx context.Context, q query) (int, error) {
	defer e.scans.dropUnusedFor(0)
	m, chosen, unchanged := newMatcher(q.filter), 0, 0
	n, err := e.source.apply(ctx, q.Action, func(item *inspect.Item) bool {
		enough := q.Count > 0 && chosen == q.Count
		tooNew := !q.Until.IsZero() && item.Ended.After(q.Until)
		if enough || tooNew || !m.match(item) {
			return false
		}
		chosen++
		if q.Action.Name == "retry" && !retryEndsWait(item) {
			unchanged++
		}
		return true
	})
	if err != nil {
		return n, fmt.Errorf("%s failed after %s: %s", q.Action.Name, countOf(n, q.Dead), shownText(err))
	}
	return max(n-unchanged, 0), nil
}

func retryEndsWait(item *inspect.Item) bool {
	reason := reasonOf(item)
	return (reason == "backoff" || reason == "again" || reason == "breaker") && !isHinted(item)
}
