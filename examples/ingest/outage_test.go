//go:build unix

package main

import (
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAnOutageCostsNoDeadLetters(t *testing.T) {
	j := newJob(t)
	records := j.records("in", 500)
	j.answerWith(status(http.StatusServiceUnavailable))
	p := j.ingest("-in in -attempts 2").start()
	j.await(func() bool {
		return regexp.MustCompile(`service down .*: httpretry: status 503`).MatchString(p.stdout.String())
	})
	require.Less(t, len(j.seen()), 100, "a few probes")
	j.answerWith(nil)
	p.exits(0)
	j.requireDelivered(records...)
}

func TestTheStatusPageShowsAnOutageButNoRecord(t *testing.T) {
	j := newJob(t)
	j.write("in", strings.Repeat(`"hush"`+"\n", 20))
	j.answerWith(status(http.StatusServiceUnavailable))
	p := j.ingest("-in in -status :0 -backoff 'fixed(1s)'").start()
	j.await(func() bool { return strings.Contains(p.stdout.String(), "service down") })
	address := regexp.MustCompile(`http://127\.0\.0\.1:\d+/`).FindString(p.stdout.String())
	var page []byte
	j.await(func() bool { // The first answer may come before the items have been read.
		resp, err := http.Get(address)
		if err == nil {
			defer resp.Body.Close()
			page, _ = io.ReadAll(resp.Body)
		}
		return regexp.MustCompile(`line \d`).Match(page)
	})
	require.Contains(t, string(page), "503 Service Unavailable")
	require.NotContains(t, string(page), "hush")
	j.answerWith(nil)
	p.exits(0)
}

func TestAnOutageThatLastsTooLongEndsTheJobAndLosesNothing(t *testing.T) {
	for name, c := range map[string]struct{ records, size, commands int }{
		"all was read":   {20, 10, 1},
		"more is unread": {100, 50 << 10, 2},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			records := slices.Repeat([]string{text(c.size)}, c.records)
			j.write("in", strings.Join(records, "\n"))
			j.answerWith(status(http.StatusServiceUnavailable))
			p := j.ingest("-in in -outage 500ms").exits(1)
			require.Contains(t, p.stderr.String(), "503")
			require.Len(t, p.commands(), c.commands)
			p.finish()
			j.requireDelivered(records...)
		})
	}
}

func TestWithOutage0EachRecordGetsOnlyItsAttempts(t *testing.T) {
	j := newJob(t)
	j.records("in", 50)
	j.answerWith(status(http.StatusServiceUnavailable))
	j.ingest("-in in -dead dead -outage 0 -attempts 2").exits(1)
	require.Len(t, j.letters("dead"), 50)
	require.Len(t, j.seen(), 100)
}

func TestWithoutWorkersItKeepsNearTheEndpointsLimit(t *testing.T) {
	j := newJob(t)
	const limit, n = 8, 1000
	j.records("in", n)
	var running, refused atomic.Int32
	j.answerWith(func(w http.ResponseWriter, _ *http.Request) {
		defer running.Add(-1)
		if running.Add(1) > limit {
			refused.Add(1)
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		time.Sleep(10 * time.Millisecond)
	})
	j.ingest("-in in -attempts 50").exits(0)
	require.Less(t, refused.Load(), int32(n/2))
}
