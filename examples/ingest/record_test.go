package main

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/pipeline"
)

// Whatever a file holds, as records or as dead letters, each line keeps its body, key and verdict through a dead letter.
func FuzzRecords(f *testing.F) {
	for _, seed := range []string{
		"{\"a\":1}\r\n\n\"caf\xe9\"\n{oops", "\xff\xfe1\x00\n\x00", "\uFEFF1\r2",
		`{"item":{"line":7,"key":"k","sum":"00","body":"1"},"outcome":"declined"}`, `{"item":{"key":"k","base64":"/w=="}}`,
	} {
		f.Add([]byte(seed), false)
		f.Add([]byte(seed), true)
	}
	f.Fuzz(func(t *testing.T, file []byte, isReplay bool) {
		in, again := &input{name: "in", id: "id", replay: isReplay}, &input{name: "dead", replay: true}
		lines, _ := pipeline.Lines(bytes.NewReader(file)).Collect(t.Context()) // Bad UTF-16 ends them early.
		for _, line := range lines {
			first := in.record(line)
			if !isReplay && first.Fault == "" {
				require.Equal(t, line.Text, first.Body)
			}
			var letter strings.Builder
			require.NoError(t, pipeline.WriteFailures(&letter)(t.Context(), in.letter(pipeline.Failure{Item: first, Err: errors.New("failed")})))
			second := again.record(pipeline.Line{Number: 1, Text: letter.String()})
			second.MaybeRunning = first.MaybeRunning
			require.Equal(t, first, second)
		}
	})
}
