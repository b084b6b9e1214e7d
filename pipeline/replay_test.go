package pipeline_test

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/pipeline"
)

const failures = `{"stage":"a","item":1,"error":"bad","attempts":1,"outcome":"declined"}
{"stage":"b","item":"of another type"}
{"stage":"a","item":2}
`

func TestReplayReadsFilesAsPeopleSaveThem(t *testing.T) {
	for name, text := range map[string]string{
		"clean":           failures,
		"BOM":             "\uFEFF" + failures,
		"CRLF":            strings.ReplaceAll(failures, "\n", "\r\n"),
		"blank lines":     "\n" + strings.ReplaceAll(failures, "\n", "\n \t\n"),
		"no last newline": strings.TrimSpace(failures),
		"letter case":     strings.NewReplacer("stage", "Stage", "item", "ITEM").Replace(failures),
		"a long line":     strings.Replace(failures, "bad", strings.Repeat("x", 1<<20), 1),
	} {
		t.Run(name, func(t *testing.T) { wantValues(t, pipeline.Replay[int](strings.NewReader(text), "a"), 1, 2) })
	}
	wantValues(t, pipeline.Replay[int](strings.NewReader("\n"), "a"))
}

func TestReplayNamesWhatIsWrong(t *testing.T) {
	for want, r := range map[string]io.Reader{
		`no failure is from the step "a"; they are from ["b" "c"]`: strings.NewReader(strings.ReplaceAll(failures, `"a"`, `"c"`)),
		"line 4: not JSON": strings.NewReader(failures + `{"stage":"a","it`),
		`line 1: not a failure: it needs a "stage" and an "item"`: strings.NewReader(`{"id":7}`),
		"line 1: its item does not decode":                        strings.NewReader(`{"stage":"a","item":"x"}`),
		"line 4: other":                                           io.MultiReader(strings.NewReader(failures), iotest.ErrReader(errOther)),
	} {
		_, err := pipeline.Replay[int](r, "a").Collect(t.Context())
		require.ErrorContains(t, err, want)
	}
}

func TestALineThatWasCutShortHidesNoLaterOne(t *testing.T) {
	var dead letters
	wantValues(t, pipeline.Replay[int](strings.NewReader("{\"sta\n"+failures), "a").DeadLetters(dead.keep), 1, 2)
	require.Equal(t, []string{`replay-1 {"sta declined 1`}, lines(dead))
	require.ErrorContains(t, dead[0].Err, "line 1")
}

func TestReplayStopsReadingWhenThePipelineStops(t *testing.T) {
	values, wait := pipeline.Replay[int](strings.NewReader(failures), "a").All(t.Context())
	for range values {
		break
	}
	require.Empty(t, stopped(t, wait(), pipeline.ErrBreak).Unfinished)
}

// Any input gives items or an error, and any string survives being written and replayed.
func FuzzReplay(f *testing.F) {
	for _, seed := range []string{failures, "\uFEFF" + `{"stage":"b","item":"<\u2028\n>"}` + "\r\n", `{"stage":"b","item":null}`, "null", "{", "\xff\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		items, err := pipeline.Replay[string](bytes.NewReader(input), "b").Collect(t.Context())
		if err != nil {
			require.ErrorContains(t, err, "replay: ")
		}
		items = append(items, string(input))
		var file bytes.Buffer
		for _, item := range items {
			require.NoError(t, json.NewEncoder(&file).Encode(pipeline.Failure{Stage: "b", Item: item, Outcome: hooks.Canceled}))
		}
		wantValues(t, pipeline.Replay[string](&file, "b"), items...)
	})
}
