package statuspage_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/statuspage"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

var everyAction = []string{"retry", "cancel", "replay", "purge"}

// storeWithOneOfEach returns a store with a pending item and a dead letter, and a check that no action has reached it.
func storeWithOneOfEach(t *testing.T) (store *memoryStore, requireUntouched func()) {
	store = newStore()
	store.put(1, "a", errDown)
	store.putDead(2, "b", errDown)
	return store, func() {
		t.Helper()
		require.Equal(t, []uint64{1}, store.ids(&store.pending))
		require.Equal(t, []uint64{2}, store.ids(&store.dead))
		require.Empty(t, store.retried)
	}
}

func TestWithoutActionsThePageOffersAndAcceptsNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, requireUntouched := storeWithOneOfEach(t)
		page := pageOf(t, statuspage.Config{}, store)
		for _, action := range everyAction {
			target := "/?source=jobs&count=1&action=" + action
			for _, w := range []*httptest.ResponseRecorder{post(page, target), get(page, target), post(page, "/other?x=y")} {
				require.Equal(t, http.StatusForbidden, w.Code)
				require.Contains(t, w.Body.String(), "Config.Actions")
			}
		}
		requireUntouched()
		require.NotContains(t, getHTML(t, page, "/")+getHTML(t, page, "/?list=dead"), "action=")
	})
}

func TestOnlyAPostFromThePageItselfActs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, requireUntouched := storeWithOneOfEach(t)
		page := pageOf(t, statuspage.Config{Actions: true, Hosts: []string{"status.test"}}, store)
		request := func(method, action, header, value string) int {
			r := httptest.NewRequest(method, "http://status.test/?source=jobs&count=1&action="+action, nil)
			r.Header.Set(header, value)
			return serve(page, r).Code
		}
		for _, action := range everyAction {
			require.Equal(t, http.StatusForbidden, request(http.MethodPost, action, "Sec-Fetch-Site", "cross-site"))
			require.Equal(t, http.StatusForbidden, request(http.MethodPost, action, "Sec-Fetch-Site", "same-site"))
			require.Equal(t, http.StatusForbidden, request(http.MethodPost, action, "Origin", "http://other.test"))
			for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodPut, http.MethodOptions} {
				request(method, action, "Sec-Fetch-Site", "same-origin")
			}
		}
		requireUntouched()
		require.Equal(t, http.StatusSeeOther, request(http.MethodPost, "cancel", "Sec-Fetch-Site", "same-origin"))
		require.Equal(t, http.StatusSeeOther, request(http.MethodPost, "purge", "Origin", "http://status.test"))
		require.Empty(t, slices.Concat(store.ids(&store.pending), store.ids(&store.dead)))
	})
}

func TestAnUnclearActionChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, requireUntouched := storeWithOneOfEach(t)
		page := pageOf(t, withActions, store)
		page.Add("other", newStore())
		const cancel = "source=jobs&action=cancel&count=1&"
		for query, cause := range map[string]string{
			"source=jobs":                        "action is missing",
			"action=cancel&count=1":              "source is missing",
			"source=jobs&action=cancel":          "count is missing",
			"source=jobs&action=purge&count=0":   "count is missing",
			"source=jobs&action=replay&count=-1": "count cannot be",
			cancel + "list=dead":                 "for pending items",
			cancel + "grup=x":                    "no parameter",
			cancel + "key=":                      "key must have one value",
			cancel + "q=+":                       "q must have one value",
			cancel + "key=a&key=b":               "key must have one value",
			cancel + "key=x;y":                   "semicolon",
			cancel + "error=0":                   "error cannot be",
		} {
			w := post(page, "/?"+query)
			require.Equal(t, http.StatusBadRequest, w.Code, query)
			require.Contains(t, w.Body.String(), cause)
		}
		r := httptest.NewRequest(http.MethodPost, "/?"+cancel, strings.NewReader(`{"key": "x"}`))
		r.Header.Set("Content-Type", "application/json")
		require.Equal(t, http.StatusUnsupportedMediaType, serve(page, r).Code)
		requireUntouched()
	})
}

func submitMany(s *service, n int, group string) {
	jobs := make([]job, n)
	for i := range jobs {
		jobs[i] = job{Group: group, Err: errDown}
	}
	s.submit(jobs...)
}

func TestRetryReachesAllThatMatchAndNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t)
		submitMany(s, 1200, "acme")
		submitMany(s, 3, "acme-eu")
		s.mend()

		r := httptest.NewRequest(http.MethodPost, "/?format=json", strings.NewReader("action=retry&group=acme"))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		require.JSONEq(t, `{"count": 1200}`, serve(pageOf(t, withActions, s), r).Body.String())
		require.Equal(t, 3, s.pending())
		require.EqualValues(t, 1200, s.Stats().Outcomes[hooks.Succeeded])
	})
}

func TestCancelShowsTheCountAndThenEndsAllThatMatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t)
		page := pageOf(t, withActions, s)
		submitMany(s, 200, "acme")
		submitMany(s, 3, "other")
		require.Contains(t, addresses(getHTML(t, page, "/?q=ACME")), "?action=cancel&q=ACME&source=jobs")
		submitMany(s, 1000, "acme") // The cached scan has not seen these.

		confirmation := getHTML(t, page, "/?action=cancel&q=ACME&source=jobs")
		require.Contains(t, confirmation, "Cancel 1,200 items of jobs?")
		require.NotContains(t, confirmation, "<script>", "the count must not change under the viewer's hand")
		target := getJSON(t, page, "action=cancel&q=ACME").Confirm.Post
		require.Contains(t, addresses(confirmation), target)
		require.Equal(t, 1203, s.pending())

		result := getHTML(t, page, "/"+post(page, "/"+target).Header().Get("Location"))
		require.Contains(t, result, "Canceled 1,200 items.")
		require.Contains(t, result, "Nothing matches.")
		require.Equal(t, 3, s.pending())
		require.Contains(t, getHTML(t, page, "/?action=cancel&q=ACME"), "Nothing matches any more")
	})
}

func TestNoMoreIsDestroyedThanWasShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t)
		page := pageOf(t, withActions, s)
		submitMany(s, 2, "")
		confirm := getJSON(t, page, "action=cancel").Confirm
		submitMany(s, 5, "")
		post(page, "/"+confirm.Post)
		require.Equal(t, 5, s.pending())
	})
}

func TestPurgeSparesLettersThatCameAfterItsConfirmation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		page := pageOf(t, withActions, store)
		store.putDead(6, "a", errDown)
		time.Sleep(time.Millisecond)
		store.putDead(5, "b", errDown)
		confirm := getJSON(t, page, "action=purge").Confirm
		require.Equal(t, 2, confirm.Count)

		time.Sleep(time.Millisecond)
		store.putDead(1, "c", errDown)
		post(page, "/"+confirm.Post)
		require.Equal(t, []uint64{1}, store.ids(&store.dead))
	})
}

func TestReplayPassesOnEveryMatchingLetterInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		var want []uint64
		for id := uint64(1500); id > 0; id-- { // The newest item gave up first.
			time.Sleep(time.Millisecond)
			store.putDead(id, fmt.Sprint("key", id%2), errDown)
			if id%2 == 1 {
				want = append(want, id)
			}
		}
		slices.Reverse(want)
		page := pageOf(t, withActions, store)
		post(page, "/"+getJSON(t, page, "action=replay&key=key1").Confirm.Post)
		require.Equal(t, want, store.ids(&store.pending))
	})
}

func TestOneItemOfAStoreIsChosenByItsID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		store.put(1, "", nil)
		store.put(2, "", nil)
		page := pageOf(t, withActions, store)
		require.Contains(t, addresses(getHTML(t, page, "/")), "?id=2&source=jobs")
		post(page, "/?id=2&action=retry")
		require.Equal(t, []uint64{2}, store.retried)
		post(page, "/"+getJSON(t, page, "id=1&action=cancel").Confirm.Post)
		require.Equal(t, []uint64{2}, store.ids(&store.pending))
	})
}

func TestAConfirmationCountsEveryItemOfASlowSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		require.Equal(t, 100, getJSON(t, pageOf(t, withActions, slowStore()), "action=cancel").Confirm.Count)
	})
}

func TestAnActionIsFinishedAfterItsViewerHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, _ := storeWithOneOfEach(t)
		ctx, leave := context.WithCancel(t.Context())
		store.beforeWrite = leave
		serve(pageOf(t, withActions, store), httptest.NewRequestWithContext(ctx, http.MethodPost, "/?action=purge&count=1", nil))
		require.Empty(t, store.ids(&store.dead))
	})
}

func TestAnActionThatFailsSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, requireUntouched := storeWithOneOfEach(t)
		page := pageOf(t, withActions, store)
		store.writeErr = errors.New("disk full")
		w := post(page, "/?action=replay&count=1")
		require.Equal(t, http.StatusInternalServerError, w.Code)
		require.Contains(t, w.Body.String(), "replay failed after 0 dead letters: disk full")

		store.writeErr, store.readErr = nil, errors.New("damaged")
		for _, w := range []*httptest.ResponseRecorder{get(page, "/?action=purge"), post(page, "/?action=purge&count=1")} {
			require.Equal(t, http.StatusInternalServerError, w.Code)
			require.Contains(t, w.Body.String(), "damaged")
		}
		requireUntouched()
	})
}

func TestAConfirmationWorksOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t)
		page := pageOf(t, withActions, s)
		submitMany(s, 2, "")
		target := "/" + getJSON(t, page, "action=cancel").Confirm.Post
		post(page, "/?action=retry") // This does not use it up.
		first := post(page, target)
		require.Equal(t, http.StatusSeeOther, first.Code)

		submitMany(s, 2, "") // A full stage takes in new items at once, before the second click.
		require.Equal(t, first.Header().Get("Location"), post(page, target).Header().Get("Location"))
		require.Equal(t, http.StatusConflict, post(page, target+"&q=503").Code, "it does not serve another filter")
		require.Equal(t, http.StatusConflict, post(pageOf(t, withActions, s), target).Code, "nor does it outlive a restart")
		require.Equal(t, 2, s.pending())

		post(page, "/"+getJSON(t, page, "action=cancel").Confirm.Post)
		require.Zero(t, s.pending())
		require.Equal(t, http.StatusConflict, post(page, target).Code)
	})
}

func TestEachFilterIsCarriedFromTheListToItsAction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, filter := range []string{"id=2", "key=b", "group=g", "q=503", "reason=running", "error="} {
			store := newStore()
			store.put(1, "a", nil)
			store.put(2, "b", errDown)
			store.pending[1].Group, store.pending[1].State = "g", stage.Running
			page := pageOf(t, withActions, store)
			if filter == "error=" {
				filter += getSource(t, page, "id=2").List.Causes[0].ErrorKind
			}
			links := addresses(getHTML(t, page, "/?"+filter))
			cancel := links[slices.IndexFunc(links, func(link string) bool { return strings.Contains(link, "action=cancel") })]
			post(page, "/"+getJSON(t, page, cancel[1:]).Confirm.Post)
			require.Equal(t, []uint64{1}, store.ids(&store.pending), filter)
		}
	})
}

func TestADoubleClickShowsTheResultOnce(t *testing.T) {
	store := newStore()
	store.readTime = 10 * time.Millisecond
	for id := range uint64(3) {
		store.putDead(id+1, "", errDown)
	}
	page := pageOf(t, withActions, store)
	target := "/" + getJSON(t, page, "action=purge").Confirm.Post

	// At the second click, a browser drops the request of the first.
	ctx, drop := context.WithCancel(t.Context())
	drop()
	var first sync.WaitGroup
	defer first.Wait()
	first.Go(func() { serve(page, httptest.NewRequestWithContext(ctx, http.MethodPost, target, nil)) })
	require.Eventually(t, func() (began bool) {
		store.locked(func() { began = store.scans == 2 })
		return began
	}, time.Minute, time.Millisecond)

	require.Contains(t, getHTML(t, page, "/"+post(page, target).Header().Get("Location")), "Purged 3 dead letters.")
	require.Empty(t, store.ids(&store.dead))
}

func TestRetryUnderAHintSaysThatNoWaitEndedAndUntilWhen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t, func(c *stage.Config[job]) { c.Policy.Backoff = strategy.Fixed(time.Minute) })
		s.submit(job{Group: "acme", Err: strategy.RetryAfter(errDown, 10*time.Minute)})
		submitMany(s, 29, "acme")
		submitMany(s, 2, "other")
		page := pageOf(t, withActions, s)
		retry := func(filter string) string {
			return getHTML(t, page, "/"+post(page, "/?action=retry&"+filter).Header().Get("Location"))
		}
		require.Contains(t, retry("group=acme"), "No wait was ended. The server has told 30 items to wait until 00:10:00 UTC (in 10m 0s).")
		require.Contains(t, retry(""), "Ended the wait of 2 items. The server has told 30 items to wait")
		require.NotContains(t, retry("group=other"), "The server has told")
	})
}

func TestRetryCountsOnlyTheWaitsThatItCanEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			status stage.Status[any]
			count  int
		}{
			{stage.Status[any]{State: stage.Waiting}, 1},
			{stage.Status[any]{State: stage.Waiting, Hold: stage.HeldByAgain}, 1},
			{stage.Status[any]{State: stage.Ready, Hold: stage.HeldByBreaker}, 1},
			{stage.Status[any]{State: stage.Waiting, Progress: stage.Progress{NotBefore: time.Now().Add(-time.Second)}}, 1},
			{stage.Status[any]{State: stage.Waiting, Progress: stage.Progress{NotBefore: time.Now().Add(time.Second)}}, 0},
			{stage.Status[any]{State: stage.Waiting, Hold: stage.HeldByNotBefore}, 0},
			{stage.Status[any]{State: stage.Queued, Hold: stage.HeldByKey}, 0},
		} {
			store := newStore()
			store.put(1, "", nil)
			store.pending[0].Status = c.status
			got := post(pageOf(t, withActions, store), "/?action=retry&format=json").Body.String()
			require.JSONEq(t, fmt.Sprintf(`{"count": %d}`, c.count), got, "%+v", c.status)
		}
	})
}
