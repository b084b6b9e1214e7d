package pipeline_test

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/pipeline"
)

func TestLinesAreNumberedAsAnEditorDoes(t *testing.T) {
	wantValues(t, pipeline.Lines(strings.NewReader("\uFEFFa\r\n\r\n \r\n b\xe9")), pipeline.Line{Number: 1, Text: "a"}, pipeline.Line{Number: 4, Text: " b\xe9"})
}

func TestALineOverTheLimitIsAFailureWithItsNumber(t *testing.T) {
	if testing.Short() {
		t.Skip("it reads 128 MiB")
	}
	var dead letters
	file := io.MultiReader(strings.NewReader("a\n"), io.LimitReader(endless{}, 129<<20), strings.NewReader("\nb\n"))
	wantValues(t, pipeline.Lines(file).DeadLetters(dead.keep), pipeline.Line{Number: 1, Text: "a"}, pipeline.Line{Number: 3, Text: "b"})
	require.Equal(t, []string{"lines-1 {2 } declined 1"}, lines(dead))
	require.ErrorContains(t, dead[0].Err, "line 2: it is over the limit of 128 MiB")
}

func TestAReadErrorStopsLinesAndYieldsNoHalfLine(t *testing.T) {
	cut := fmt.Errorf("the connection closed: %w", io.EOF)
	got, err := pipeline.Lines(io.MultiReader(strings.NewReader("a\nb"), iotest.ErrReader(cut))).Collect(t.Context())
	require.Equal(t, []pipeline.Line{{Number: 1, Text: "a"}}, got)
	require.ErrorContains(t, err, "lines: line 2: the connection closed")
}
