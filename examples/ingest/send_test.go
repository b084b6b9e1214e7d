//go:build unix

package main

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestWithNoFlagsTheDemoDeliversEverything(t *testing.T) {
	j := newJob(t)
	p := j.shell(`exec "$INGEST"`).exits(0)
	require.Regexp(t, `^No -url: .*\n(.*\n)*1000 done in [\dm.]+s, \d+/s, \d{2,} retries\n$`, p.stdout.String())
	left, err := os.ReadDir(j.dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestBadFlagsAreRefusedBeforeAnyCall(t *testing.T) {
	j := newJob(t)
	j.records("in", 2)
	for _, c := range []struct {
		flags, want string
		status      int
	}{
		{"", "-url needs -in", 2},
		{"in", "name the file with -in", 2},
		{"-in in -url ''", "-url is empty", 2},
		{"-in in -url localhost:80", "-url is not a valid", 2},
		{"-in in -replay in", "both set", 2},
		{"-in in -workers 0", "-workers is 0", 2},
		{"-in in -attempts 0", "-attempts is 0", 2},
		{"-in in -skip -1", "-skip is -1", 2},
		{"-in in -timeout 0", "-timeout is 0s", 2},
		{"-in in -outage -1s", "-outage is -1s", 2},
		{"-in in -backoff soon", "-backoff", 2},
		{"-in in -skip 3", "the input ends at line 2", 1},
		{"-in in -status 8080", "-status: address 8080: missing port", 1},
		{"-in absent", "no such file", 1},
		{"-in .", "is a directory", 1},
		{"-in in -dead absent/dead", "-dead: open absent/dead", 1},
	} {
		require.Contains(t, j.ingest(c.flags).exits(c.status).stderr.String(), c.want)
	}
	require.Empty(t, j.seen())
}

func TestWhatIsRetried(t *testing.T) {
	redirect := func(code int) http.HandlerFunc { return http.RedirectHandler("/login", code).ServeHTTP }
	for name, c := range map[string]struct {
		answer   http.HandlerFunc
		flags    string
		attempts int
		want     string
	}{
		"500":     {status(500), "-outage 0", 3, "500"},
		"503":     {status(503), "-outage 0", 3, "503"},
		"dropped": {drop, "-outage 0", 3, "EOF"},
		"hanging": {hang, "-outage 0 -timeout 100ms", 3, "deadline exceeded"},
		"400":     {status(400), "", 1, "400"},
		"301":     {redirect(301), "", 1, "status 301: redirects are not followed"},
		"302":     {redirect(302), "", 1, "status 302"},
		"303":     {redirect(303), "", 1, "status 303"},
		"307":     {redirect(307), "", 1, "status 307"},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			records := j.records("in", 1)
			j.answerWith(c.answer)
			p := j.ingest("-in in -dead dead -attempts 3 " + c.flags).exits(1)
			letters := j.letters("dead")
			require.Len(t, letters, 1)
			require.Equal(t, c.attempts, letters[0].Attempts)
			require.Contains(t, letters[0].Error, c.want)
			require.Contains(t, p.stderr.String(), c.want)

			if name != "hanging" { // A loaded machine could miss the short timeout again.
				p.finish()
				j.requireDelivered(records...)
			}
		})
	}
}

func TestALastRecordWaitsOutAnOutageButNotItsOwnFault(t *testing.T) {
	for code, c := range map[int]struct{ flags, outcome string }{
		500: {"", "exhausted"},
		503: {"-outage 1s", "expired"},
		429: {"-outage 1s", "expired"},
	} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			j := newJob(t)
			records := j.records("in", 1)
			j.answerWith(status(code))
			p := j.ingest("-in in -dead dead -attempts 3 " + c.flags).exits(1)
			require.Regexp(t, fmt.Sprintf(`status %d.*"outcome":"%s"`, code, c.outcome), j.read("dead"))
			require.GreaterOrEqual(t, len(j.seen()), 3)
			p.finish()
			j.requireDelivered(records...)
		})
	}
}

func TestRetryAfterIsObeyed(t *testing.T) {
	j := newJob(t)
	records := j.records("in", 1)
	j.answerWith(func(w http.ResponseWriter, _ *http.Request) {
		j.answerWith(nil)
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	began := time.Now()
	j.ingest("-in in").exits(0)
	require.GreaterOrEqual(t, time.Since(began), time.Second)
	j.requireDelivered(records...)
}

func TestConnectionsAreReused(t *testing.T) {
	j := newJob(t)
	const workers, rounds = 128, 4
	j.records("in", workers*rounds/2)
	// Each round of calls ends at once, which is when a small pool closes connections.
	var calls atomic.Int64
	var full [rounds]chan struct{}
	for i := range full {
		full[i] = make(chan struct{})
	}
	j.answerWith(func(w http.ResponseWriter, _ *http.Request) {
		n := calls.Add(1) - 1
		if n%workers == workers-1 {
			close(full[n/workers])
		}
		<-full[n/workers]
		if n < workers*rounds/2 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprint(w, strings.Repeat("reply", 2000))
	})
	j.ingest(fmt.Sprint("-in in -outage 0 -backoff 'fixed(300ms)' -workers ", workers)).exits(0)
	require.Less(t, j.connections.Load(), int64(workers*3/2))
}

func TestSecretsOfTheURLAreNeverShown(t *testing.T) {
	for name, answer := range map[string]http.HandlerFunc{
		"dropped":  drop,
		"echoed":   func(w http.ResponseWriter, r *http.Request) { http.Error(w, "no "+r.RequestURI, http.StatusNotFound) },
		"redirect": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, r.RequestURI, http.StatusFound) },
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			j.url = strings.Replace(j.url, "//", "//ann:hush-pass@", 1) + "/?token=hush-token"
			records := j.records("in", 1)
			j.answerWith(answer)
			p := j.ingest("-in in -dead dead -outage 0").exits(1)
			bad := j.ingest("-in in -url http://ann:hush%zz@127.0.0.1").exits(2)
			require.NotContains(t, p.stdout.String()+p.stderr.String()+j.read("dead")+bad.stderr.String(), "hush")
			p.finish()
			j.requireDelivered(records...)
		})
	}
}
