package statuspage_test

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/statuspage"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// millionWaiting returns a stage with a million waiting items in 1,000 groups. Each has
// a key and an error text of its own, which is the most work for a scan.
func millionWaiting(b *testing.B) *stage.Stage[int, int] {
	const n = 1_000_000
	s := stage.Retry(func(_ context.Context, i int) (int, error) {
		return 0, fmt.Errorf("order %d: POST to the billing service: %w", i, errDown)
	}, stage.Config[int]{
		MaxPending: n, Policy: stage.Policy{Backoff: strategy.Fixed(time.Hour)},
		Key: strconv.Itoa, Group: stage.Grouping[int]{Of: func(i int) string { return strconv.Itoa(i % 1000) }},
	})
	in := make(chan int, 1024)
	_, err := s.Start(b.Context(), in)
	require.NoError(b, err)
	b.Cleanup(func() { s.Close() })
	for i := range n {
		in <- i
	}
	for s.Stats().Waiting < n {
		time.Sleep(10 * time.Millisecond)
	}
	runtime.GC()
	return s
}

// watchPauses asks for the stage's lock ten times a millisecond, until stop is called.
// stop reports the longest wait for it.
func watchPauses(b *testing.B, s *stage.Stage[int, int]) (stop func()) {
	ctx, cancel := context.WithCancel(b.Context())
	result := make(chan time.Duration)
	go func() {
		var longest time.Duration
		for ; ctx.Err() == nil; time.Sleep(100 * time.Microsecond) {
			start := time.Now()
			s.Stats()
			longest = max(longest, time.Since(start))
		}
		result <- longest
	}()
	return func() {
		cancel()
		b.ReportMetric((<-result).Seconds()*1000, "ms-longest-pause")
	}
}

// BenchmarkMillionItems loads a page that has no earlier scan to use.
func BenchmarkMillionItems(b *testing.B) {
	s := millionWaiting(b)
	for _, c := range []struct{ name, query string }{
		{"page", ""}, {"search", "q=unavailable"}, {"group", "group=7"}, {"confirm", "action=cancel"},
	} {
		b.Run(c.name, func(b *testing.B) {
			defer watchPauses(b, s)()
			partial := 0
			for b.Loop() {
				page := statuspage.New(withActions)
				remove := page.Add("orders", s)
				if strings.Contains(getHTML(b, page, "/?"+c.query), "Still reading") {
					partial++
				}
				remove()
			}
			b.ReportMetric(float64(partial)/float64(b.N), "partial/op")
		})
	}
	b.Run("refresh", func(b *testing.B) { // an open page, which has a scan to use
		page := statuspage.New(withActions)
		defer page.Add("orders", s)()
		for !getSource(b, page, "").List.Complete {
			time.Sleep(10 * time.Millisecond)
		}
		for b.Loop() {
			getHTML(b, page, "/")
		}
	})
	b.Run("sample", func(b *testing.B) { // what the page does every five seconds
		for b.Loop() {
			s.Stats()
		}
	})
}
