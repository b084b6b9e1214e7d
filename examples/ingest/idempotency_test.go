//go:build unix

package main

import (
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// inTurn answers call n with the nth handler, and later calls with the last.
func inTurn(handlers ...http.HandlerFunc) http.HandlerFunc {
	var calls atomic.Int32
	return func(w http.ResponseWriter, r *http.Request) { handlers[min(int(calls.Add(1)), len(handlers))-1](w, r) }
}

func drop(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func TestAConflictIsRetriedWhileAnEarlierCallMayStillRun(t *testing.T) {
	conflict, ok := status(http.StatusConflict), status(http.StatusOK)
	for name, c := range map[string]struct {
		answer http.HandlerFunc
		flags  string
		status int
	}{
		"after a timeout":                 {inTurn(ok, hang, conflict, conflict, ok), "-timeout 1s", 0},
		"after net/http resent a request": {inTurn(ok, drop, conflict, ok), "", 0},
		"not on a first call":             {inTurn(ok, conflict, ok), "", 1},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			j.records("in", 2)
			j.answerWith(c.answer)
			j.ingest("-in in -workers 1 " + c.flags).exits(c.status)
		})
	}
}

func TestAConflictIsRetriedInTheReplayOfACallThatWasCutOff(t *testing.T) {
	j := newJob(t)
	j.records("in", 1)
	j.answerWith(inTurn(hang, status(http.StatusConflict), status(http.StatusOK)))
	p := j.ingest("-in in -dead dead").start()
	j.awaitCalls(1)
	p.interrupt().interrupt().exits(1)
	j.ingest("-replay dead").exits(0)
}

func TestAnEditedBodyGetsANewKey(t *testing.T) {
	j := newJob(t)
	j.write("in", `"good"`+"\n"+`"bad"`+"\n")
	stored := j.followDraft(func(body string) int {
		if strings.Contains(body, "bad") {
			return http.StatusBadRequest
		}
		return http.StatusOK
	})
	j.ingest("-in in -dead dead").exits(1)
	j.write("edited", strings.Replace(j.read("dead"), "bad", "still bad", 1))
	require.Contains(t, j.ingest("-replay edited -dead again").exits(1).stderr.String(), "400")

	j.write("edited", strings.Replace(j.read("again"), "still bad", "fixed", 1))
	for range 2 { // The new key is the same in each replay.
		j.ingest("-replay edited").exits(0)
	}
	require.Equal(t, []string{`"good"`, `"fixed"`}, stored())
}

// firstReleaseLetters writes a file of the first release, whose letters have no "sum", and returns its valid records.
func (j *job) firstReleaseLetters(name string) []string {
	letters, err := os.ReadFile("testdata/dead-v1.jsonl")
	require.NoError(j, err)
	j.write(name, string(letters))
	return []string{`{"id":9007199254740993}`, `{"html": "<b>&</b>"}`, "\"caf\xe9\"", `"busy"`}
}

func TestLettersOfTheFirstReleaseReplayWholeWithTheKeysTheyHad(t *testing.T) {
	j := newJob(t)
	records := j.firstReleaseLetters("old")
	j.ingest("-replay old -dead again").exits(1)
	j.requireDelivered(records...)
	for _, c := range j.seen() {
		require.Contains(t, j.read("old"), `"key":"`+c.key+`"`)
	}
	old, again := j.letters("old"), j.letters("again")
	require.Equal(t, []storedLetter{old[3], old[5]}, again)
}

// The second release wrote the fixture. A sum that was computed in another way would give each letter a new key.
func TestLettersWithASumReplayWholeWithTheKeysTheyHad(t *testing.T) {
	j := newJob(t)
	letters, err := os.ReadFile("testdata/dead-with-sum.jsonl")
	require.NoError(t, err)
	j.write("old", string(letters))
	j.ingest("-replay old").exits(0)
	j.requireDelivered(`{"id":9007199254740993}`, `{"html": "<b>&</b>"}`, "\"caf\xe9\"")
	for _, c := range j.seen() {
		require.Contains(t, string(letters), `"key":`+c.key)
	}
}

func TestALetterOfTheFirstReleaseGetsANewKeyIfItsOwnIsRefused(t *testing.T) {
	j := newJob(t)
	records := j.firstReleaseLetters("old")
	stored := j.followDraft(func(string) int { return http.StatusOK })
	j.ingest("-replay old").exits(1)
	require.ElementsMatch(t, records, stored())

	// This endpoint takes keys in any form, and has seen the first letter's with its old body.
	first := j.letters("old")[0].Item
	j.write("edited", strings.Replace(j.read("old"), "9007199254740993", "1", 1))
	var fixed atomic.Bool
	j.answerWith(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); strings.Contains(r.Header.Get("Idempotency-Key"), first.Key) {
			w.WriteHeader(http.StatusUnprocessableEntity)
		} else if string(body) == `{"id":1}` {
			fixed.Store(true)
		}
	})
	j.ingest("-replay edited").exits(1)
	require.True(t, fixed.Load())
}
