//go:build unix

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func (j *job) checkpointLine() int {
	text, _ := os.ReadFile(filepath.Join(j.dir, "cp")) // Without one, the line is not above 0.
	c, _ := parseCheckpoint(text)
	return c.Line
}

func TestThirtyKillsLoseNoRecord(t *testing.T) {
	j := newJob(t)
	const n = 1500
	records := j.records("in", n)
	refused := func(body string) bool { return strings.HasSuffix(body, "07}") }
	stored := j.followDraft(func(body string) int {
		if refused(body) {
			return http.StatusBadRequest
		}
		return http.StatusOK
	})
	// Some calls fail, so that records finish out of order. One record hangs in each run, and those far past it fail.
	var calls, stuck atomic.Int64
	draft := j.answer
	j.answerWith(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		switch past := int64(slices.Index(records, string(body))+1) - stuck.Load(); {
		case past == 0:
			hang(w, r)
		case past > 20:
			time.Sleep(100 * time.Millisecond)
			w.WriteHeader(http.StatusRequestTimeout)
		case calls.Add(1)%20 == 0:
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			draft(w, r)
		}
	})

	const command = "-in in -checkpoint cp -workers 8 -attempts 1000 -outage 0 -backoff 'fixed(5ms)'"
	random := rand.New(rand.NewPCG(1, 2))
	for kill := range 30 {
		stuck.Store(int64(min(j.checkpointLine()+60, n-50)))
		target := len(j.seen()) + 1 + random.IntN(50)
		p := j.ingest(command).start()
		j.awaitCalls(target)
		if kill%5 == 4 { // The checkpoint catches up with the record that hangs, and does not pass it.
			j.await(func() bool { return j.checkpointLine() >= int(stuck.Load())-1 })
		}
		require.NoError(t, p.Process.Kill())
		p.exits(-1)
		require.Less(t, j.checkpointLine(), int(stuck.Load()))
	}
	stuck.Store(2 * n)
	line, before := j.checkpointLine(), len(j.seen())
	last := j.ingest(command).exits(1)
	require.Less(t, len(j.seen())-before, n-line+line/2, "the last run began at the checkpoint")

	// The last run's command covers the dead letters of all runs.
	require.Len(t, last.commands(), 1)
	before = len(j.seen())
	j.answerWith(nil)
	_ = j.shell(last.commands()[0]).Run() // A kill may have cut a letter short, which the replay reports.
	arrived := map[string]int{}
	for _, body := range stored() {
		arrived[body]++
	}
	for _, c := range j.seen()[before:] {
		require.True(t, refused(c.body), c.body)
		arrived[c.body] = 1
	}
	for _, r := range records {
		require.Equal(t, 1, arrived[r], r)
	}
}

func TestACheckpointNeverPassesAWaitingRecord(t *testing.T) {
	j := newJob(t)
	records := j.records("in", 100)
	j.answerWith(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); string(body) == records[40] {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	p := j.ingest("-in in -checkpoint cp -backoff 'fixed(1h)'").start()
	j.awaitCalls(100)
	p.interrupt().exits(1)
	require.Equal(t, 40, j.checkpointLine())
	require.Len(t, p.commands(), 1, "what is unfinished is no dead letter")

	// The endpoint is still working on a call of the first run.
	j.answerWith(inTurn(status(http.StatusConflict), status(http.StatusOK)))
	j.ingest("-in in -checkpoint cp").exits(0)
	require.Len(t, j.seen(), 161)

	j.shell(p.commands()[0]).exits(0)
	require.Len(t, j.seen(), 161, "a job that is complete sends nothing")
	require.NoFileExists(t, filepath.Join(j.dir, "cp.dead.jsonl"))
}

func TestACheckpointNeverPassesALetterThatCouldNotBeWritten(t *testing.T) {
	j := newJob(t)
	records := j.records("in", 100)
	j.answerWith(status(http.StatusBadRequest))
	p := j.shell(`ulimit -f 2; exec "$INGEST" -url "$INGEST_URL" -in in -checkpoint cp`).exits(1)
	require.Contains(t, p.stderr.String(), "file too large")
	j.answerWith(nil)
	for _, command := range j.shell(p.commands()[1]).exits(1).commands() {
		_ = j.shell(command).Run() // The replay reports the line that was cut short.
	}
	arrived := map[string]bool{}
	for _, c := range j.seen() {
		arrived[c.body] = arrived[c.body] || c.accepted
	}
	for _, r := range records {
		require.True(t, arrived[r], r)
	}
}

func TestACheckpointForAnotherOrAChangedInputIsRefused(t *testing.T) {
	j := newJob(t)
	j.write("in", "1\n2\n")
	j.write("other", "1\n2\n")
	j.ingest("-in in -checkpoint cp").exits(0)
	saved := j.read("cp")
	refuses := func(name string) {
		t.Helper()
		p := j.ingest("-checkpoint cp -in " + name).exits(1)
		require.Contains(t, p.stderr.String(), "-checkpoint cp: is not for "+name)
		require.Empty(t, p.commands())
		require.Equal(t, saved, j.read("cp"))
		require.Len(t, j.seen(), 2)
	}
	refuses("other")

	j.shell(`exec "$INGEST" -in other -checkpoint demo`).exits(0)
	require.Contains(t, j.ingest("-in other -checkpoint demo").exits(1).stderr.String(), "sent to the demo server")

	info, err := os.Stat(filepath.Join(j.dir, "in"))
	require.NoError(t, err)
	j.write("in", "3\n4\n")
	require.NoError(t, os.Chtimes(filepath.Join(j.dir, "in"), time.Time{}, info.ModTime()))
	refuses("in")
	j.write("in", "1\n2\n3\n")
	refuses("in")
}

func TestAFileThatIsNoCheckpointIsLeftAlone(t *testing.T) {
	j := newJob(t)
	j.write("in", "1\n")
	j.write("notes", "{}")
	j.write("future", `{"version":2,"line":"x"}`)
	for flags, want := range map[string]string{
		"-in in -checkpoint notes":           "is not a checkpoint",
		"-in in -checkpoint future":          "has version 2",
		"-in in -checkpoint . -dead dead":    "is not a checkpoint",
		"-in in -checkpoint in":              "is also the input",
		"-in in -checkpoint dead -dead dead": "is also the input or the dead-letter file",
		"-in in -checkpoint no/cp -dead d":   "no such file",
		"-in - -checkpoint cp <in":           "needs -in or -replay to name a regular file",
	} {
		require.Contains(t, j.ingest(flags).exits(1).stderr.String(), want, flags)
	}
	require.Equal(t, "1\n{}", j.read("in")+j.read("notes"))
	require.Empty(t, j.seen())
}

func TestACheckpointOfVersion1IsRead(t *testing.T) {
	text, err := os.ReadFile("testdata/checkpoint-v1.json")
	require.NoError(t, err)
	for _, text := range []string{string(text), bom + strings.ReplaceAll(string(text), "\n", "\r\n\r\n")} {
		c, err := parseCheckpoint([]byte(text))
		require.NoError(t, err)
		require.Equal(t, checkpoint{1, `"/data/events.jsonl" 4 1798900000000000000`, strings.Repeat("ab", 32), 2, 7}, c)
	}
}

func FuzzCheckpoint(f *testing.F) {
	valid, err := os.ReadFile("testdata/checkpoint-v1.json")
	require.NoError(f, err)
	for _, seed := range []string{string(valid), string(valid[:40]), "null", `{"version":1,"input":"a","sha256":"b","line":-2,"dead_before":0}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		c, err := parseCheckpoint(text)
		if err != nil {
			return
		}
		require.True(t, c.Line >= 0 && c.DeadBefore >= 0 && c.Input != "", fmt.Sprint(c))
		written, err := json.Marshal(c)
		require.NoError(t, err)
		again, err := parseCheckpoint(written)
		require.NoError(t, err)
		require.Equal(t, c, again)
		_, err = parseCheckpoint(written[:len(text)%len(written)])
		require.Error(t, err, "a part of one is none")
	})
}
