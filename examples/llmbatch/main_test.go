package main

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// A job has both mock models, with no network between, so that it can run in virtual time.
type job struct {
	*testing.T
	large, small *mockModel
	out          string
	progress     strings.Builder
	canceled     atomic.Int64 // calls
}

func never() bool { return false }

func newJob(t *testing.T, largeIsDown func() bool) *job {
	return &job{T: t, large: newMockModel(largeIsDown), small: newMockModel(never), out: filepath.Join(t.TempDir(), "answers")}
}

func (j *job) RoundTrip(req *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	map[string]*mockModel{"/large": j.large, "/small": j.small}[req.URL.Path].ServeHTTP(w, req)
	if w.Body.Len() == 0 {
		j.canceled.Add(1)
		return nil, req.Context().Err()
	}
	return w.Result(), nil
}

func (j *job) run(ctx context.Context, prompts string) error {
	return run(ctx, provider{&http.Client{Transport: j}, "stub://models"}, strings.NewReader(prompts), j.out, &j.progress)
}

// answersByModel checks that no prompt has two answers.
func (j *job) answersByModel() map[string]int {
	text, err := os.ReadFile(j.out)
	require.NoError(j, err)
	counts, seen := map[string]int{}, map[string]bool{}
	for line := range strings.Lines(string(text)) {
		var a answer
		if json.Unmarshal([]byte(line), &a) == nil {
			require.False(j, seen[a.Prompt], a.Prompt)
			seen[a.Prompt] = true
			counts[a.Model]++
		}
	}
	return counts
}

func TestItRunsCloseToEachLimitAndNotOverIt(t *testing.T) {
	const n = 1000
	for prompts, perSecond := range map[string]float64{
		demoPrompts(n): 85,
		strings.ReplaceAll(demoPrompts(n), "\n", strings.Repeat(" long", 300)+"\n"): 18.7, // The tokens run out first.
	} {
		synctest.Test(t, func(t *testing.T) {
			j, began := newJob(t, never), time.Now()
			require.NoError(t, j.run(t.Context(), prompts))
			require.InDelta(t, n/perSecond, time.Since(began).Seconds(), 3)
			require.Equal(t, map[string]int{"large": n}, j.answersByModel())
			require.Less(t, j.large.refused.Load(), int64(n/50))
			require.Positive(t, j.canceled.Load(), "slow calls are hedged")
			require.Regexp(t, `^\d+% \d+/1000 done, \d+/s, \d+s left`, j.progress.String())
		})
	}
}

func TestTheFallbackAnswersOnlyDuringAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		j := newJob(t, func() bool { return time.Since(began)/time.Second == 1 })
		require.NoError(t, j.run(t.Context(), demoPrompts(1000)))
		counts := j.answersByModel()
		require.Equal(t, 1000, counts["large"]+counts["small"])
		require.Positive(t, counts["small"])
		require.Greater(t, counts["large"], 500)
	})
}

func TestAfterCtrlCNothingIsPaidForTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j, prompts := newJob(t, never), demoPrompts(1000)+"caf\xe9\ncaf\xe9\n"
		for range 3 {
			ctx, interrupt := context.WithCancel(t.Context())
			var billed atomic.Int64
			time.AfterFunc(2*time.Second, func() {
				billed.Store(j.large.billed.Load())
				interrupt()
			})
			require.ErrorContains(t, j.run(ctx, prompts), "interrupted")
			require.Greater(t, j.large.billed.Load(), billed.Load()+3, "running calls finish")
		}
		for range 2 {
			require.NoError(t, j.run(t.Context(), prompts))
		}
		counts := j.answersByModel()
		require.Equal(t, 1001, counts["large"]+counts["small"])
		require.EqualValues(t, 1001, j.large.billed.Load()+j.small.billed.Load())
	})
}

func TestAnUrgentPromptIsAnsweredFirstAndEveryJobIsPolledToItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := newJob(t, never)
		require.NoError(t, j.run(t.Context(), demoPrompts(1999)+"!now"))
		text, err := os.ReadFile(j.out)
		require.NoError(t, err)
		before, _, found := strings.Cut(string(text), "!now")
		require.True(t, found)
		require.Less(t, strings.Count(before, "\n"), 400, "within four seconds, even if it is slow and polled")
		require.Equal(t, []int{200, 1800}, []int{strings.Count(string(text), "A long reply"), strings.Count(string(text), "A reply to")})
	})
}

func TestAPromptOverTheLimitFailsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := newJob(t, never)
		require.ErrorContains(t, j.run(t.Context(), "a\n"+strings.Repeat("b", 100_000)+"\nc"), `1 prompts failed; the first: "bbb`)
		require.Equal(t, map[string]int{"large": 2}, j.answersByModel())
	})
}

func TestAnAnswerThatWasCutShortIsAskedForAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := newJob(t, never)
		require.NoError(t, os.WriteFile(j.out, []byte(`{"prompt":"a","model":"small"}`+"\r\n\r\n"+`{"prompt":"b","mo`), 0o600))
		for range 2 {
			require.NoError(t, j.run(t.Context(), "a\nb\n"))
		}
		require.Equal(t, map[string]int{"small": 1, "large": 1}, j.answersByModel())
	})
}

func TestAnotherKindOfFileIsNotAppendedTo(t *testing.T) {
	name := filepath.Join(t.TempDir(), "prompts")
	require.NoError(t, os.WriteFile(name, []byte("a prompt"), 0o600))
	require.ErrorContains(t, run(t.Context(), provider{}, strings.NewReader("a"), name, io.Discard), "is not a file of answers")
}
