package statuspage_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/statuspage"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func withGroupBreakers(c *stage.Config[job]) {
	c.Group.Breaker, c.Policy.Backoff = &stage.BreakerConfig{Threshold: 2}, strategy.Fixed(time.Second)
}

// failGroup gives a group n items that fail as in an outage.
func failGroup(s *service, group string, n int) {
	for range n {
		s.submit(job{Group: group, Err: strategy.Unavailable(errors.New(group + " is down"))})
	}
}

func banner(got source) []string {
	return column(got.Stuck, func(r row) string { return fmt.Sprint(r.Group, "|", r.Reason, "|", r.Count, "|", r.Error) })
}

// top returns the part of a page above its charts.
func top(page string) string {
	before, _, _ := strings.Cut(page, `<div class="charts"`)
	return before
}

func TestWhatWasGivenUpOrCanceledStaysAtTheTop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t, func(c *stage.Config[job]) { c.Policy.MaxAttempts = 2 })
		page := pageOf(t, statuspage.Config{}, s)
		submitMany(s, 120, "")
		for range 30 {
			s.submit(job{Err: strategy.Permanent(errDown)})
		}
		s.submit(job{Key: "withdrawn", Err: errDown}, job{})
		s.Cancel("withdrawn")
		time.Sleep(2 * time.Hour)

		require.Equal(t, 150, getSource(t, page, "").GivenUp)
		for _, text := range []string{"150 given up", "Out of attempts: 120", "Declined: 30", "1 canceled"} {
			require.Contains(t, top(getHTML(t, page, "/")), text)
		}
	})
}

func TestTheBannerNamesTheGroupsThatAreDownAndTheFiguresAgree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t, withGroupBreakers)
		for i, group := range []string{"a", "b", "c", "d", "e", "f", "g"} {
			failGroup(s, group, 10+i)
			time.Sleep(time.Minute)
		}
		page := pageOf(t, statuspage.Config{}, s)
		got := getSource(t, page, "")
		require.Equal(t, []string{
			"a|breaker|10|a is down", "b|breaker|11|b is down", "c|breaker|12|c is down", "d|breaker|13|d is down", "e|breaker|14|e is down",
		}, banner(got))
		require.Equal(t, 2, got.MoreStuck)
		require.Contains(t, top(getHTML(t, page, "/")), `<a href="?group=a&amp;source=jobs">a</a>`)

		inRows := map[string]int{}
		for _, cause := range got.List.Causes {
			inRows[cause.Reason] += cause.Count
		}
		require.Equal(t, inRows, got.Reasons)
		require.Equal(t, []int{91, 91, 0}, []int{got.Pending, got.List.Matched, got.Other})
	})
}

func TestASearchShowsOnlyItsOwnGroupsOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t, withGroupBreakers)
		failGroup(s, "acme", 5)
		failGroup(s, "globex", 6)
		time.Sleep(time.Minute)
		page := pageOf(t, statuspage.Config{}, s)
		require.Equal(t, []string{"acme|breaker|5|acme is down"}, banner(getSource(t, page, "q=acme")))
		require.NotContains(t, getHTML(t, page, "/?q=acme"), "globex")
		require.NotContains(t, getHTML(t, page, "/?q=globex"), "acme")
		require.Equal(t, "breaker_open", getSource(t, page, "q=initech").Health)
	})
}

func TestTheBannerLeavesWithACanceledBacklog(t *testing.T) {
	for name, change := range map[string]func(*stage.Config[job]){
		"group": withGroupBreakers,
		"stage": func(c *stage.Config[job]) { c.Breaker = stage.NewBreaker(stage.BreakerConfig{Threshold: 2}) },
	} {
		synctest.Test(t, func(t *testing.T) {
			s := startService(t, change)
			page := pageOf(t, withActions, s)
			failGroup(s, "acme", 5)
			time.Sleep(time.Minute)
			require.Len(t, getSource(t, page, "").Stuck, 1, name)
			post(page, "/?action=cancel&count=5")
			synctest.Wait()
			got := getSource(t, page, "")
			require.Empty(t, got.Stuck, name)
			require.Equal(t, "idle", got.Health, name)
		})
	}
}

func TestTheBannerShowsTheErrorOfTheLatestProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t, withGroupBreakers)
		failGroup(s, "acme", 5)
		time.Sleep(time.Minute)
		s.submit(job{Group: "acme", Err: strategy.Unavailable(errors.New("certificate expired"))})
		page := pageOf(t, statuspage.Config{}, s)
		for start := time.Now(); s.Stats().BreakerErr.Error() != "certificate expired"; time.Sleep(10 * time.Millisecond) {
			require.Less(t, time.Since(start), 10*time.Minute)
		}
		got := getSource(t, page, "")
		require.Equal(t, []string{"acme|breaker|6|certificate expired"}, banner(got))
		require.Equal(t, "certificate expired", got.List.Groups[0].Error)
	})
}

func TestTheAgeOfAnOutageOutlastsARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		store.put(1, "", errDown)
		store.put(2, "", nil) // It has been polled for a day, which is no failure.
		store.pending[0].Group, store.pending[0].Progress.Began = "acme", time.Now().Add(-2*time.Hour)
		store.pending[1].Group, store.pending[1].Progress.Began = "acme", time.Now().Add(-24*time.Hour)
		store.pending[1].Hold = stage.HeldByBreaker
		require.Regexp(t, `(?s)>acme</a>.*2 items</strong> for <time[^>]*>2h 0m<`, top(getHTML(t, pageOf(t, statuspage.Config{}, store), "/")))
	})
}

func TestWithoutABreakerItemsAreStuckAfterAMinuteOfFailing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t)
		page := pageOf(t, statuspage.Config{}, s)
		submitMany(s, 3, "")
		time.Sleep(50 * time.Second)
		require.Empty(t, getSource(t, page, "").Stuck)
		time.Sleep(10 * time.Second)
		require.Equal(t, []string{"|backoff|3|" + errDown.Error()}, banner(getSource(t, page, "")))
	})
}

func TestBlockedItemsComeFirstInTheBannerAndHealthyOnesNotAtAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		store.put(1, "", errDown)
		store.put(2, "", nil)
		store.put(3, "", nil)
		store.pending[0].State, store.pending[0].Progress.Began = stage.Waiting, time.Now().Add(-time.Hour)
		store.pending[1].Hold, store.pending[1].Progress.Began = stage.HeldByAgain, time.Now().Add(-time.Hour)
		store.pending[2].Hold = stage.HeldByGate
		got := getSource(t, pageOf(t, statuspage.Config{}, store), "")
		require.Equal(t, []string{"|gate|1|", "|backoff|1|" + errDown.Error()}, banner(got))
	})
}

func TestAnOpenBreakerDescribesOnlyPendingItemsAndOnlyWhileItIsOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		store.put(1, "", errors.New("old"))
		store.putDead(2, "", errors.New("dead"))
		store.pending[0].Group, store.pending[0].State, store.dead[0].Group = "acme", stage.Waiting, "acme"
		store.breakerErrs = map[string]error{"acme": errors.New("new")}
		page := pageOf(t, statuspage.Config{}, store)
		group := func(query string) string {
			g := getSource(t, page, query).List.Groups[0]
			return g.Reason + "|" + g.Error
		}
		require.Equal(t, "breaker|new", group(""))
		require.Equal(t, "exhausted|dead", group("list=dead"))
		store.locked(func() { store.breakerErrs = nil })
		require.Equal(t, "backoff|old", group(""))
	})
}
func TestAStagesOwnBreakerIsOneRowEvenWhileAllItsItemsBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t, func(c *stage.Config[job]) { c.Breaker = stage.NewBreaker(stage.BreakerConfig{Threshold: 2}) })
		start := time.Now()
		failGroup(s, "acme", 1)
		failGroup(s, "globex", 1)
		time.Sleep(10 * time.Second)
		got := getSource(t, pageOf(t, statuspage.Config{}, s), "")
		require.Equal(t, map[string]int{"backoff": 2}, got.Reasons)
		require.Equal(t, []string{"|breaker|2|globex is down"}, banner(got))
		require.Equal(t, "breaker_open", got.Health)
		require.WithinDuration(t, start, got.Stuck[0].Since, time.Millisecond)
	})
}
