package statuspage_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retrypipe/retrypipe/adapters/statuspage"
	_ "github.com/retrypipe/retrypipe/internal/seeded"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestItemsAreGroupedByCauseWithTheOldestFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, start := startService(t), time.Now().UTC()
		s.submit(job{Key: "a", Group: "slow", Err: strategy.RetryAfter(errors.New("slow down"), time.Minute)})
		s.submit(job{Key: "b", Group: "slow"}, job{Key: "c", Group: "fine"})
		for i := range 3 {
			time.Sleep(time.Second)
			s.submit(job{Key: fmt.Sprint("order", i), Group: "shop", Err: fmt.Errorf("order %d: %w", i, errDown)})
		}
		s.submit(job{Key: "order0", Group: "shop"}, job{Key: "order0", Group: "shop"})
		time.Sleep(10 * time.Second)

		got := getSource(t, pageOf(t, statuspage.Config{}, s), "")
		require.Equal(t, []int{7, 0, 4}, []int{got.Pending, got.Other, got.Workers})
		require.Equal(t, map[string]int{"backoff": 3, "hint": 2, "key": 2}, got.Reasons)
		describe := func(r row) string { return fmt.Sprint(r.Group, "|", r.Reason, "|", r.Count, "|", r.Error) }
		require.Equal(t, []string{
			"|hint|1|slow down", "|backoff|3|order 2: " + errDown.Error(), "|key|2|", "|hint|1|",
		}, column(got.List.Causes, describe))
		require.Equal(t, []string{"slow|hint|2|slow down", "shop|backoff|5|order 2: " + errDown.Error()}, column(got.List.Groups, describe))

		orders := got.List.Causes[1]
		require.True(t, orders.ErrorsVary)
		require.WithinDuration(t, start.Add(time.Second), orders.Since, time.Millisecond)
		require.WithinDuration(t, start.Add(time.Second+time.Hour), orders.Due, time.Millisecond)
		require.Equal(t, []string{"a", "order0", "order1", "order2"}, keys(got.List.Items)[:4])
	})
}

var longURL = "https://a.test/" + strings.Repeat("path/", 400)

func TestErrorsThatDifferOnlyInVariableWordsAreOneCause(t *testing.T) {
	for _, c := range []struct {
		a, b   string
		causes int
	}{
		{"order 17: timeout", "order 503: timeout", 1},
		{"id=9f3a not found", "id=77b1c not found", 1},
		{`Get "https://a.test/x": dial tcp 10.0.0.1:443: refused`, `Get "https://b.test/y?a=b,c": dial tcp 10.0.0.2:80: refused`, 1},
		{"fetch https://a.test/x failed", "fetch https://a.test/y failed", 1},
		{"no mailbox ann@a.test", "no mailbox bob@b.test", 1},
		{`status 400: "say \"no\" more"`, `status 400: "other"`, 2},
		{`400 {"error":"invalid signature"}`, `400 {"error":"unknown event type"}`, 2},
		{`status 400: "{\"error\":\"bad_signature\",\"id\":7}"`, `status 400: "{\"error\":\"bad_type\",\"id\":7}"`, 2},
		{`400 {"error":"no user","request":"9f3a"}`, `400 {"error":"no user","request":"77b1c"}`, 1},
		{`400 {"error":"failed"}`, `500 {"error":"failed"}`, 2},
		{`api: 400 {"error":"failed"}`, `api: 500 {"error":"failed"}`, 2},
		{`{"error_code":40001}`, `{"error_code":40002}`, 2},
		{"17", "", 2},
		{"订单17不存在", "订单17已取消", 2},
		{"订单17已取消", "订单17签名无效", 2},
		{"订单17不存在", "订单2048不存在", 1},
		{"请求https://a.test/x失败", "请求https://a.test/x超时", 2},
		{"Get " + longURL + ": refused", "Get " + longURL + ": timeout", 2},
		{"status 503", "status 429", 2},
		{"status=503", "status=429", 2},
		{"HTTP 500", "HTTP 502", 2},
		{"api: 503 Service Unavailable", "api: 504 Service Unavailable", 2},
		{"failed (SQLSTATE 40P01)", "failed (SQLSTATE 23505)", 2},
		{"order 17: timeout", "order 17: refused", 2},
		{`open "quote`, `ends in \`, 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			store := newStore()
			store.put(1, "", errors.New(c.a))
			store.put(2, "", errors.New(c.b))
			page := pageOf(t, statuspage.Config{}, store)
			causes := getSource(t, page, "").List.Causes
			require.Len(t, causes, c.causes, c.a)
			require.Equal(t, causes[0].Count, getSource(t, page, "error="+causes[0].ErrorKind).List.Matched)
		})
	}
}

func TestFiltersChooseItems(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t)
		s.submit(job{Key: "Émile", Group: "north", Err: errDown}, job{Key: "b", Group: "northeast", Err: errors.New("No Route")})
		s.submit(job{Key: "b", Group: "south"}, job{Key: "bb", Group: "south", Err: errDown})
		page := pageOf(t, statuspage.Config{}, s)
		for query, want := range map[string][]string{
			"q=":            {"Émile", "b", "b", "bb"},
			"q=+émil+":      {"Émile"},
			"q=NORTH":       {"Émile", "b"},
			"q=no+route":    {"b"},
			"q=503":         {"Émile", "bb"},
			"q=.*":          nil,
			"key=b":         {"b", "b"},
			"group=north":   {"Émile"},
			"reason=key":    {"b"},
			"q=503&key=bb":  {"bb"},
			"q=route&key=a": nil,
		} {
			got := getSource(t, page, query).List
			require.ElementsMatch(t, want, keys(got.Items), query)
			require.Equal(t, 4, got.Scanned)
		}
	})
}

func TestTheOverviewSearchesEverySource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second := newStore(), newStore()
		first.put(1, "a", errDown)
		second.put(1, "needle", errDown)
		page := pageOf(t, statuspage.Config{}, first)
		page.Add("second", second)
		sources := getJSON(t, page, "q=needle").Sources
		require.Equal(t, []int{0, 1}, []int{sources[0].List.Matched, sources[1].List.Matched})
		require.Contains(t, addresses(getHTML(t, page, "/?q=needle")), "?q=needle&source=second")
	})
}

func TestThePagesHoldTheOldestItemsInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, checkOldestItems) })
}

func checkOldestItems(t *rapid.T) {
	n, stride := rapid.IntRange(1, 2500).Draw(t, "items"), rapid.IntRange(0, 3000).Draw(t, "stride")
	store, want := newStore(), make([]uint64, n)
	second := func(id uint64) int { return int(id) * stride % 1009 }
	for i := range want {
		want[i] = uint64(i + 1)
		store.put(want[i], "", nil)
		if s := second(want[i]); s < 900 { // The others have not been called.
			store.pending[i].Progress.Began = time.Unix(int64(s), 0)
		}
	}
	slices.SortStableFunc(want, func(a, b uint64) int { return min(second(a), 900) - min(second(b), 900) })
	pages := slices.Collect(slices.Chunk(want[:min(n, 500)], 25))

	page := statuspage.New(statuspage.Config{})
	defer page.Add("jobs", store)()
	number := rapid.IntRange(1, len(pages)).Draw(t, "page")
	got := getSource(t, page, fmt.Sprint("page=", number)).List
	require.Equal(t, len(pages), got.Pages)
	require.Equal(t, pages[number-1], column(got.Items, func(r row) uint64 { return r.ID }))
}

func TestCountlessErrorsAndGroupsStillGiveASmallPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 21_000
		store := newStore()
		for i := range n {
			word := string([]byte{'a' + byte(i%26), 'a' + byte(i/26%26), 'a' + byte(i/26/26%26), 'a' + byte(i/26/26/26)})
			store.put(uint64(i+1), "", errors.New(word))
			store.pending[i].Group = word
		}
		page := pageOf(t, statuspage.Config{}, store)
		got := getSource(t, page, "").List
		require.Equal(t, n, got.Matched)
		require.True(t, got.MoreCauses && got.MoreGroups)
		require.Equal(t, n-1000, got.Causes[0].Count)
		require.Empty(t, got.Causes[0].ErrorKind)
		require.Less(t, len(getHTML(t, page, "/")), 100_000)
	})
}

func TestAnOutageShowsItsBreakerAndWhenItBegan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t, func(c *stage.Config[job]) {
			c.Group.Breaker, c.Policy.Backoff = &stage.BreakerConfig{Threshold: 2}, strategy.Fixed(time.Second)
		})
		page, start := pageOf(t, withActions, s), time.Now()
		s.submit(job{})
		time.Sleep(time.Minute + time.Second)
		submitMany(s, 20, "acme")
		time.Sleep(3 * time.Minute)

		got := getSource(t, page, "")
		require.Equal(t, "breaker_open", got.Health)
		require.Equal(t, 1, got.OpenBreakers)
		require.Equal(t, errDown.Error(), got.BreakerError)
		require.WithinDuration(t, start.Add(time.Minute), got.Stuck[0].Since, 2*time.Second)
		require.WithinDuration(t, start, got.LastSuccess, 5*time.Second)
		require.Equal(t, "breaker", got.List.Groups[0].Reason)
		require.Equal(t, 20, got.List.Groups[0].Count)
		require.Regexp(t, `20 items</strong> for <time[^>]*>3m 0s<`, getHTML(t, page, "/"))

		s.mend()
		post(page, "/?action=retry")
		time.Sleep(time.Minute)
		got = getSource(t, page, "")
		require.Equal(t, "idle", got.Health)
		require.Empty(t, got.Stuck)
	})
}

func TestHealthNamesTheStateOfAStage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		health := func(s statuspage.Source) string { return getSource(t, pageOf(t, statuspage.Config{}, s), "").Health }
		unstarted := stage.Retry(func(context.Context, int) (int, error) { return 0, nil }, stage.Config[int]{})
		require.Equal(t, "not_running", health(unstarted))

		gate := new(stage.Gate)
		s := startService(t, func(c *stage.Config[job]) { c.Gate = gate })
		require.Equal(t, "idle", health(s))
		s.submit(job{Err: errDown})
		require.Equal(t, "retrying", health(s))
		gate.Pause()
		s.submit(job{})
		require.Equal(t, "held", health(s))
		lingering := stage.RetryBatch(func(context.Context, []int) ([]int, error) { return nil, nil },
			stage.Batching[int]{Size: 2, Linger: time.Hour}, stage.Config[int]{})
		_, err := lingering.Start(t.Context(), make(chan int))
		require.NoError(t, err)
		defer lingering.Close()
		require.NoError(t, lingering.Submit(t.Context(), 1))
		require.Equal(t, "working", health(lingering), "a batch that is filling is no trouble")
		s.Close()
		require.Equal(t, "stopped", health(s))
	})
}

func TestAStoreThatCannotBeReadSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, _ := storeWithOneOfEach(t)
		store.readErr = errors.New("it is closed")
		page := pageOf(t, statuspage.Config{}, store)
		got := getSource(t, page, "")
		require.Equal(t, []string{"stopped", "it is closed", "it is closed"}, []string{got.Health, got.Error, got.List.Error})
		require.NotContains(t, getHTML(t, page, "/"), "Nothing is pending")
	})
}

func TestHealthyGroupsCannotHideOneThatFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 21_000
		store := newStore()
		for i := range n {
			store.put(uint64(i+1), "", nil)
			store.pending[i].Group = fmt.Sprint(i)
		}
		store.pending[n-1].Err = errDown
		got := getSource(t, pageOf(t, statuspage.Config{}, store), "").List
		require.Equal(t, []string{"20999"}, column(got.Groups, func(r row) string { return r.Group }))
		require.False(t, got.MoreGroups)
	})
}

func TestAnItemInItsFirstSecondsDoesNotPushABacklogDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t)
		s.submit(job{Key: "a", Err: errDown}, job{Key: "a"}, job{Key: "a"})
		page := pageOf(t, statuspage.Config{}, s)
		require.Equal(t, "key", getSource(t, page, "").List.Causes[0].Reason)
		time.Sleep(10 * time.Second)
		require.Equal(t, "backoff", getSource(t, page, "").List.Causes[0].Reason)
	})
}

func TestItemsThatWantOnlyAWorkerAreNotHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := stage.Retry(func(ctx context.Context, _ int) (int, error) {
			<-ctx.Done()
			return 0, ctx.Err()
		}, stage.Config[int]{})
		_, err := s.Start(t.Context(), make(chan int))
		require.NoError(t, err)
		defer s.Close()
		for i := range 3 {
			require.NoError(t, s.Submit(t.Context(), i))
		}
		synctest.Wait()
		got := getSource(t, pageOf(t, statuspage.Config{}, s), "")
		require.Equal(t, "working", got.Health)
		require.Equal(t, map[string]int{"running": 1, "ready": 2}, got.Reasons)
		require.Equal(t, []string{"ready", "running"}, column(got.List.Causes, func(r row) string { return r.Reason }))
	})
}

func TestAgesAreShownInTheirTwoLargestUnits(t *testing.T) {
	for age, want := range map[time.Duration]string{
		-time.Hour: "0s", 59 * time.Second: "59s", 61 * time.Second: "1m 1s", 200 * time.Minute: "3h 20m", 50 * time.Hour: "2d 2h",
	} {
		synctest.Test(t, func(t *testing.T) {
			store := newStore()
			store.put(1, "", nil)
			store.pending[0].Progress.Began = time.Now().Add(-age)
			require.Contains(t, getHTML(t, pageOf(t, statuspage.Config{}, store), "/"), ">"+want+"</time>")
		})
	}
}

func TestTheCauseAfterALongURLIsShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, address := range []string{longURL[:260], longURL} {
			s := startService(t)
			s.submit(job{Group: "g", Err: &url.Error{Op: "Post", URL: address, Err: errors.New("connection refused")}})
			got := getSource(t, pageOf(t, statuspage.Config{}, s), "q=refused").List
			for _, r := range []row{got.Causes[0], got.Groups[0], got.Items[0]} {
				require.Regexp(t, `^Post "https://a.test/.*": connection refused$`, r.Error)
			}
			require.Less(t, len(got.Causes[0].Error), 120)
			require.Less(t, len(got.Items[0].Error), 1100)
		}
	})
}

func TestAGroupShowsItsNewestError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t)
		page := pageOf(t, statuspage.Config{}, s)
		for _, key := range []string{"a", "b", "c"} {
			s.submit(job{Key: key, Group: "g", Err: errors.New("error of " + key)})
			time.Sleep(time.Second)
		}
		require.Equal(t, "error of c", getSource(t, page, "").List.Groups[0].Error)
		s.RetryNow("b")
		time.Sleep(time.Second)
		require.Equal(t, "error of b", getSource(t, page, "").List.Groups[0].Error)
	})
}

func TestAFilterLeadsToItsDeadLettersAndStaysBetweenTabs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		store.put(1, "globex", errDown)
		store.putDead(2, "acme", errDown)
		store.putDead(3, "initech", errDown)
		page := pageOf(t, withActions, store)
		page.Add("other", newStore())
		for _, target := range []string{"/?q=acme", "/?q=acme&source=jobs"} {
			require.Contains(t, getHTML(t, page, target), `<a href="?list=dead&amp;q=acme&amp;source=jobs">See 1 dead letter</a>`)
		}
		require.NotContains(t, getHTML(t, page, "/?q=acme&source=jobs"), "Nothing matches")
		require.Contains(t, getHTML(t, page, "/?q=nobody&source=jobs"), "Nothing matches")

		require.Contains(t, getHTML(t, page, "/?key=acme&source=jobs"), `<a href="?key=acme&amp;list=dead&amp;source=jobs">Dead letters`)
		letters := getHTML(t, page, "/?key=acme&list=dead&source=jobs")
		require.Contains(t, letters, `<a href="?key=acme&amp;source=jobs">Pending`)
		require.Contains(t, letters, "Purge these")
	})
}

func TestTheGroupOfAnItemIsALink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		store.put(1, "a", nil)
		store.pending[0].Group = "acme"
		require.Contains(t, addresses(getHTML(t, pageOf(t, statuspage.Config{}, store), "/")), "?group=acme&source=jobs")
	})
}
