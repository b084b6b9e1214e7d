package pipeline_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

// failAndReplay lets item fail, and replays the file of dead letters.
func failAndReplay[T any](t *testing.T, item T) (replayed []T, reported letters) {
	t.Helper()
	var file bytes.Buffer
	refuse := stage.Retry(func(context.Context, T) (int, error) { return 0, errBad }, stage.Config[T]{Name: "a"})
	encode := func(_ context.Context, f pipeline.Failure) error { return json.NewEncoder(&file).Encode(f) }
	wantValues(t, pipeline.Then(pipeline.From(slices.Values([]T{item})), refuse).DeadLetters(encode))
	replayed, err := pipeline.Replay[T](&file, "a").DeadLetters(reported.keep).Collect(t.Context())
	require.NoError(t, err)
	return replayed, reported
}

func wantEqual[T any](t *testing.T, item T) {
	t.Helper()
	replayed, reported := failAndReplay(t, item)
	require.Empty(t, reported)
	require.Equal(t, []T{item}, replayed)
}

func wantReported[T any](t *testing.T, item T, shown string) {
	t.Helper()
	replayed, reported := failAndReplay(t, item)
	require.Empty(t, replayed)
	require.Len(t, reported, 1)
	require.ErrorContains(t, reported[0].Err, "line 1: its item would come back altered")
	require.Contains(t, reported[0].Item, shown)
}

type explosive struct{ Name string }

func (explosive) MarshalJSON() ([]byte, error) { panic("bug") }

func TestAReplayedItemIsEqualOrReported(t *testing.T) {
	type name string
	wantEqual(t, name("caf\xe9"))
	wantEqual(t, json.RawMessage(`{"a": "<"}`))
	wantEqual(t, json.RawMessage(`not JSON`))
	wantEqual(t, map[string]any{"id": "9007199254740993", "n": 9007199254740992.0})
	wantEqual(t, []int64{9007199254740993, 9007199254740992})
	wantEqual(t, (*int)(nil))

	loop := []any{"in a loop", nil}
	loop[1] = loop
	wantReported(t, map[string]any{"id": int64(9007199254740993)}, "9007199254740993")
	wantReported(t, struct{ Text string }{"caf\xe9"}, `caf\\xe9`)
	wantReported(t, struct{ id int }{4711}, "id: 4711")
	wantReported(t, []float64{4711, math.NaN()}, "4711, NaN")
	wantReported(t, loop, "in a loop")
	wantReported(t, explosive{"fuse"}, "fuse")
	wantReported(t, struct {
		time.Time
		Sensor string
	}{time.Now(), "north"}, "north")
	wantReported[any](t, int64(9007199254740993), "9007199254740993")
	wantReported[any](t, json.RawMessage(`{ }`), "item_base64")
	wantReported[error](t, fs.ErrClosed, "file already closed")
	wantReported[any](t, 1, `"item_type":"int"`)
	wantEqual[any](t, 1.5)
	wantReported[any](t, "caf\xe9", "item_base64")
}

func TestAnyErrorCanBeWritten(t *testing.T) {
	line, err := json.Marshal(pipeline.Failure{Stage: "a", Err: (*fs.PathError)(nil), Outcome: 99})
	require.NoError(t, err)
	require.JSONEq(t, `{"stage":"a","item":null,"error":"an error of type *fs.PathError","attempts":0,"outcome":"Outcome(99)"}`, string(line))
}

func TestOneNaNCostsOneLetter(t *testing.T) {
	var file bytes.Buffer
	items := slices.Insert(make([]float64, 5000), 2500, math.NaN())
	check := stage.Retry(func(_ context.Context, x float64) (float64, error) {
		if math.IsNaN(x) {
			return 0, errBad
		}
		return x, nil
	}, stage.Config[float64]{})
	got, err := pipeline.Then(pipeline.From(slices.Values(items)), check).DeadLetters(pipeline.WriteFailures(&file)).Collect(t.Context())
	require.NoError(t, err)
	require.Len(t, got, 5000)
	require.Equal(t, 1, strings.Count(file.String(), "\n"))
}

// The file was written by the first release.
func TestAnOldFileReplaysWhole(t *testing.T) {
	type order struct {
		ID   int64
		Note string
	}
	file, err := os.ReadFile("testdata/v1.jsonl")
	require.NoError(t, err)
	wantValues(t, pipeline.Replay[string](bytes.NewReader(file), "text"), "<a>", "caf\xe9")
	wantValues(t, pipeline.Replay[order](bytes.NewReader(file), "order"), order{9007199254740993, "é"}, order{})
	wantValues(t, pipeline.Replay[map[string]any](bytes.NewReader(file), "map"), map[string]any{"n": 1.5})

	_, err = pipeline.Replay[map[string]any](bytes.NewReader(file), "order").Collect(t.Context())
	require.ErrorContains(t, err, "line 3: its item would come back altered: 9007199254740993 would become 9007199254740992")
}

func TestWriteFailures(t *testing.T) {
	letter := pipeline.Failure{Stage: "a", Item: 7}
	for before, lines := range map[string]int{"": 2, "\n": 3, `{"sta`: 3} {
		path := filepath.Join(t.TempDir(), "dead.jsonl")
		require.NoError(t, os.WriteFile(path, []byte(before), 0o600))
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		require.NoError(t, err)
		write := pipeline.WriteFailures(file)
		require.NoError(t, write(t.Context(), letter))
		require.NoError(t, write(t.Context(), letter))
		require.NoError(t, file.Close())
		require.ErrorIs(t, write(t.Context(), letter), fs.ErrClosed)

		written, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, lines, bytes.Count(written, []byte("\n")))
		wantValues(t, pipeline.Replay[int](bytes.NewReader(written), "a").DeadLetters(new(letters).keep), 7, 7)
	}

	var stored bytes.Buffer
	require.NoError(t, pipeline.WriteFailures(bufio.NewWriter(&stored))(t.Context(), letter))
	wantValues(t, pipeline.Replay[int](&stored, "a"), 7)
}

// fullOnce cuts its first write short.
type fullOnce struct{ bytes.Buffer }

func (w *fullOnce) Write(p []byte) (int, error) {
	if w.Len() > 0 {
		return w.Buffer.Write(p)
	}
	n, _ := w.Buffer.Write(p[:len(p)/2])
	return n, errOther
}

func TestALetterThatWasCutShortSpoilsNoLaterOne(t *testing.T) {
	var file fullOnce
	write := pipeline.WriteFailures(&file)
	require.ErrorIs(t, write(t.Context(), pipeline.Failure{Stage: "a", Item: 1}), errOther)
	require.NoError(t, write(t.Context(), pipeline.Failure{Stage: "a", Item: 2}))
	wantValues(t, pipeline.Replay[int](&file, "a").DeadLetters(new(letters).keep), 2)
}

func TestALetterThatCannotBeSyncedIsNotAccepted(t *testing.T) {
	file, err := os.OpenFile("/proc/self/comm", os.O_WRONLY, 0) // It is regular, and takes a write but no sync.
	if err != nil {
		t.Skip("it needs Linux")
	}
	defer file.Close()
	require.ErrorContains(t, pipeline.WriteFailures(file)(t.Context(), pipeline.Failure{}), "writing a failure: sync")
}
