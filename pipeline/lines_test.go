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

func TestAReadErrorStopsLinesAndYieldsNoHalfLine(t *testing.T) {
	cut := fmt.Errorf("the connection closed: %w", io.EOF)
	got, err := pipeline.Lines(io.MultiReader(strings.NewReader("a\nb"), iotest.ErrReader(cut))).Collect(t.Context())
	require.Equal(t, []pipeline.Line{{Number: 1, Text: "a"}}, got)
	require.ErrorContains(t, err, "lines: line 2: the connection closed")
}
