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

// confirmation is what an action would change.
type confirmation struct {
	Count int `json:"count"`
	// Post is the relative URL that carries it out. It is empty if nothing matches.
	Post string `json:"post,omitempty"`
}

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

// confirm counts every item that an action would change, however long that takes.
func (p *Page) confirm(ctx context.Context, v *view, e *entry) error {
	q, serial := v.Query, strconv.FormatUint(e.confirmed.serial.Load(), 10)
	found := startScan(ctx, e.source, q.filter, nil).await(ctx)
	if !found.Complete {
		return fmt.Errorf("the items cannot be counted: %s", cmp.Or(found.Error, shownText(ctx.Err())))
	}
	pending, until := found, ""
	if q.Dead {
		pending, until = &summary{}, found.newest.UTC().Format(time.RFC3339Nano)
	}
	v.Sources, v.Confirm = []sourceReport{p.report(e, q, pending, found)}, &confirmation{Count: found.Matched}
	if found.Matched > 0 {
		v.Confirm.Post = q.Link("action", q.Action.Name, "count", strconv.Itoa(found.Matched), "until", until, "serial", serial)
	}
	return nil
}

// act carries out an action, and returns how many items it changed.
func (e *entry) act(ctx context.Context, q query) (int, error) {
	// A second click, or closing the tab, ends the request. That must not leave the action half done.
	ctx = context.WithoutCancel(ctx)
	if q.Serial == 0 {
		return e.apply(ctx, q)
	}
	c := &e.confirmed
	c.mu.Lock()
	defer c.mu.Unlock()
	if q != c.query {
		if !c.serial.CompareAndSwap(q.Serial, q.Serial+1) {
			return 0, refuse(http.StatusConflict, "another action or a restart came after this confirmation; look at the items again")
		}
		c.query = q
		c.count, c.err = e.apply(ctx, q)
	}
	return c.count, c.err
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
