package statuspage_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/statuspage"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestScheduledAndPolledItemsHaveReasonsOfTheirOwnAndAreNoTrouble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		s := startService(t, withGroupBreakers, func(c *stage.Config[job]) {
			c.NotBefore = func(j job) time.Time { return map[string]time.Time{"later": start.Add(3 * time.Hour)}[j.Key] }
		})
		s.submit(job{Key: "polled", Group: "g", Err: strategy.Again(time.Hour)}, job{Key: "later", Group: "g"})
		time.Sleep(90 * time.Minute)
		page := pageOf(t, withActions, s)

		got := getSource(t, page, "")
		require.Equal(t, []string{"polled|again|2h0m0s|", "later|not_before|3h0m0s|"}, column(got.List.Items, func(r row) string {
			return fmt.Sprint(r.Key, "|", r.Reason, "|", r.Due.Sub(start).Round(time.Second), "|", r.Error)
		}))
		require.Equal(t, "working", got.Health)
		require.Empty(t, got.Stuck)
		require.Empty(t, got.List.Groups)
		require.Regexp(t, "(?s)Not done yet.*Scheduled", top(getHTML(t, page, "/")))

		s.mend()
		require.JSONEq(t, `{"count": 1}`, post(page, "/?action=retry&format=json").Body.String())
		synctest.Wait()
		require.Equal(t, []string{"later"}, keys(getSource(t, page, "reason=not_before").List.Items))
		require.Equal(t, 1, s.pending())
	})
}

func TestAnItemShowsItsPriorityAndDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		deadline := time.Now().Add(3 * time.Hour)
		s := startService(t, func(c *stage.Config[job]) {
			c.Priority, c.Deadline = func(job) int { return 7 }, func(job) time.Time { return deadline }
		})
		s.submit(job{Err: errDown})
		page := pageOf(t, statuspage.Config{}, s)
		item := getSource(t, page, "").List.Items[0]
		require.Equal(t, 7, item.Priority)
		require.WithinDuration(t, deadline, item.Deadline, time.Millisecond)
		require.Regexp(t, `Priority 7\..*Expires <time[^>]*>in 3h 0m<`, getHTML(t, page, "/"))
	})
}

func TestTheItemsThatABreakerHoldsAreThoseOfStats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t, withGroupBreakers)
		failGroup(s, "acme", 20)
		time.Sleep(3 * time.Minute)
		synctest.Wait()
		page, stats := pageOf(t, statuspage.Config{}, s), s.Stats()
		got := getSource(t, page, "")
		require.Greater(t, stats.OldestHeld, 2*time.Minute)
		require.Equal(t, stats.Held, got.Reasons["breaker"])
		require.Equal(t, stats.OldestHeld, time.Since(got.HeldSince))
		require.Regexp(t, `up to <time[^>]*>[23]m`, top(getHTML(t, page, "/")))
	})
}
