package pipeline_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

type line = pipeline.Line

// backfill is an input and a checkpoint in a folder of their own.
type backfill struct {
	testing.TB
	input, checkpoint string
}

func newBackfill(t testing.TB, text string) *backfill {
	dir := t.TempDir()
	b := &backfill{t, filepath.Join(dir, "input"), filepath.Join(dir, "checkpoint")}
	b.write(b.input, text)
	return b
}

func (b *backfill) write(name, text string) {
	require.NoError(b, os.WriteFile(name, []byte(text), 0o600))
}

func (b *backfill) read(name string) string {
	text, err := os.ReadFile(name)
	require.NoError(b, err)
	return string(text)
}

func (b *backfill) lines() pipeline.Stream[line] { return pipeline.ReadFile(b.input, b.checkpoint) }

func (b *backfill) want(want ...line) {
	b.Helper()
	got, err := b.lines().Collect(b.Context())
	require.NoError(b, err)
	require.Equal(b, want, got)
}

// wantRefusal checks that no line comes, and that the checkpoint stays as it is.
func (b *backfill) wantRefusal(text string) {
	b.Helper()
	before, _ := os.ReadFile(b.checkpoint)
	got, err := b.lines().Collect(b.Context())
	require.ErrorContains(b, err, text)
	require.Empty(b, got)
	after, _ := os.ReadFile(b.checkpoint)
	require.Equal(b, before, after)
}

func gzipped(text string) string {
	var data bytes.Buffer
	w := gzip.NewWriter(&data)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return data.String()
}

func numbered(n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "{\"id\":%d,\"name\":\"customer %[1]d\",\"city\":\"Lisbon\",\"tags\":[\"a\",\"b\"],\"total\":%d}\n", i+1, i*7919%10007)
	}
	return text.String()
}

func TestReadFileTakesAFileHoweverItWasSaved(t *testing.T) {
	for _, text := range []string{
		"a\n\nb\n", "\uFEFFa\r\n\r\nb", "a\r\rb\r", "\xff\xfea\x00\n\x00\n\x00b\x00",
		gzipped("\uFEFFa\r\n\r\nb"), gzipped("a\n\n") + gzipped("b\n"),
	} {
		b := newBackfill(t, text)
		b.want(line{1, "a"}, line{3, "b"})
		require.JSONEq(t, b.read("testdata/checkpoint-1.json"), b.read(b.checkpoint), "the stored format")
		b.want()
		b.checkpoint = ""
		b.want(line{1, "a"}, line{3, "b"})
	}
	newBackfill(t, "").want()
}

func TestReadFileCarriesOnFromItsCheckpoint(t *testing.T) {
	b := newBackfill(t, "a\nb\nbad\nc\n")
	_ = stopped(t, b.lines().ForEach(t.Context(), func(_ context.Context, l line) error {
		if l.Text == "bad" {
			return errBad
		}
		return nil
	}), errBad)
	b.write(b.input, gzipped("a\r\nb\r\nmended\r\nc\r\n"))
	b.want(line{3, "mended"}, line{4, "c"})
	b.write(b.input, "a\nb\nmended\nc\n\nd\n")
	b.write(b.checkpoint, "\uFEFF"+b.read(b.checkpoint)+"\r\n")
	b.want(line{6, "d"})
	entries, err := os.ReadDir(filepath.Dir(b.input))
	require.NoError(t, err)
	require.Len(t, entries, 2)
}

func TestReadFileRefusesACheckpointThatIsNotItsOwn(t *testing.T) {
	b := newBackfill(t, "ab\nc\n")
	b.want(line{1, "ab"}, line{2, "c"})
	for _, changed := range []string{"ab\nC\nd\n", "a\nbc\nd\n", "c\nab\n", "ab\n", "ab\n\n", "\nab\nc\n", "ab\n\nc\n", ""} {
		b.write(b.input, changed)
		b.wantRefusal("the first 2 lines have changed")
	}
	b.write(b.input, "a\n")
	for _, foreign := range []string{"notes", "{}", `{"version":1,"line":0}`, `{"retrypipe_checkpoint":1}`, strings.Repeat(" ", 5000)} {
		b.write(b.checkpoint, foreign)
		b.wantRefusal("another kind of file")
	}
	b.write(b.checkpoint, `{"retrypipe_checkpoint":2,"line":"x"}`)
	b.wantRefusal("it has version 2")

	dir := filepath.Dir(b.input)
	b.checkpoint = filepath.Join(dir, "missing", "checkpoint")
	b.wantRefusal("the checkpoint " + b.checkpoint)
	b.write(b.input, "")
	for _, b.checkpoint = range []string{dir, b.input} {
		b.wantRefusal("another kind of file")
	}
	b.checkpoint = ""
	for _, b.input = range []string{dir, filepath.Join(dir, "missing")} {
		b.wantRefusal("reading " + b.input)
	}
}

func slowLines(c stage.Config[line]) *stage.Stage[line, line] {
	return stage.Retry(func(_ context.Context, l line) (line, error) {
		time.Sleep(time.Second)
		if l.Text == "bad" {
			return l, errBad
		}
		return l, nil
	}, c)
}

func TestAGzipFileThatIsCutShortIsAnErrorAfterItsWholeLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		text := numbered(500)
		whole := gzipped(text)
		b := newBackfill(t, whole[:len(whole)/2])
		// The other source never ends, so the error must not wait for the pipeline's end.
		open := pipeline.Map(keptOpen(), func(int) line { return line{} })
		got, err := pipeline.Then(pipeline.Merge(b.lines(), open), slowLines(stage.Config[line]{Workers: 50, Ordered: true})).Collect(t.Context())
		require.ErrorContains(t, err, fmt.Sprintf("0 items unfinished: reading %s: line %d: the gzip file is cut short", b.input, len(got)+1))
		require.Greater(t, len(got), 200)
		require.Equal(t, strings.Split(text, "\n")[len(got)-1], got[len(got)-1].Text)
		b.wantRefusal("cut short")

		b.write(b.input, whole)
		rest, err := b.lines().Collect(t.Context())
		require.NoError(t, err)
		require.Len(t, rest, 500-len(got))
		b.write(b.input, whole[:5])
		b.wantRefusal("cut short")
	})
}

func TestTheOriginsOfAFailureFromReadFileAreLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, withCheckpoint := range []bool{true, false} {
			b, dead := newBackfill(t, "a\nbad\n"), letters{}
			if !withCheckpoint {
				b.checkpoint = ""
			}
			wantValues(t, pipeline.Then(b.lines(), slowLines(stage.Config[line]{})).DeadLetters(dead.keep), line{1, "a"})
			require.Equal(t, []any{line{2, "bad"}}, dead[0].Origins)
		}
	})
}

func TestALineThatIsTooLongForReadFileIsOneFailure(t *testing.T) {
	b, dead := newBackfill(t, gzipped("a\n")+strings.Repeat(gzipped(strings.Repeat("x", 1<<20)), 129)+gzipped("\nb\n")), letters{}
	wantValues(t, b.lines().DeadLetters(dead.keep), line{1, "a"}, line{3, "b"})
	require.Equal(t, []string{"readfile-1 {2 } declined 1"}, lines(dead))
	require.ErrorContains(t, dead[0].Err, "line 2: it is over the limit of 128 MiB")
	b.want()
}

func TestAStopWhileReadFileSkipsLeavesItsCheckpoint(t *testing.T) {
	b := newBackfill(t, "a\n")
	b.want(line{1, "a"})
	over := make(chan struct{})
	close(over)
	wantValues(t, b.lines().Until(over))
	b.want()
}

func TestACheckpointThatIsALinkStaysOne(t *testing.T) {
	b := newBackfill(t, "a\n")
	b.write(b.checkpoint+".target", "")
	if err := os.Symlink(b.checkpoint+".target", b.checkpoint); err != nil {
		t.Skip(err)
	}
	b.want(line{1, "a"})
	require.Contains(t, b.read(b.checkpoint+".target"), `"line":1`)
}

func TestReadFileReportsAnErrorAlsoIfItsLastLineIsDropped(t *testing.T) {
	b := newBackfill(t, gzipped("a\n")+gzipped("b\n")[:5])
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	acks := pipeline.Acks[line]{Done: func(context.Context, []line) error { return nil }, Context: func(line) context.Context { return ended }}
	require.ErrorContains(t, b.lines().Ack(acks).Drain(t.Context()), "cut short")
}

func FuzzReadFile(f *testing.F) {
	f.Add("a\n\nb\n", `{"retrypipe_checkpoint":1,"line":1,"sum":0}`)
	f.Add(gzipped("a\r\nb"), "")
	f.Add("\xff\xfea\x00\n\x00b", "")
	f.Fuzz(func(t *testing.T, text, checkpoint string) {
		b := newBackfill(t, text)
		b.write(b.checkpoint, checkpoint)
		got, err := b.lines().Collect(t.Context())
		if err != nil && len(got) == 0 && checkpoint != "" && !strings.Contains(checkpoint, "line") {
			require.Equal(t, checkpoint, b.read(b.checkpoint))
		}
		if checkpoint == "" && !strings.HasPrefix(text, "\x1f\x8b") {
			require.NoError(t, err)
			wantValues(t, pipeline.Lines(strings.NewReader(text)), got...)
		}
		again, secondErr := b.lines().Collect(t.Context())
		require.Empty(t, again)
		require.Equal(t, err == nil, secondErr == nil)
	})
}

// BenchmarkFile times a line of ReadFile, with a checkpoint, beside one of Lines.
func BenchmarkFile(b *testing.B) {
	const n = 1_000_000
	job := newBackfill(b, numbered(n))
	for _, steps := range []string{"alone", "empty calls", "JSON"} {
		run := func(b *testing.B, s pipeline.Stream[line]) {
			call := func(_ context.Context, l line) (_ line, err error) {
				if steps == "JSON" {
					err = json.Unmarshal([]byte(l.Text), new(struct{ ID int }))
				}
				return l, err
			}
			if steps != "alone" {
				s = pipeline.Then(s, stage.Retry(call, stage.Config[line]{Workers: 8}))
			}
			require.NoError(b, s.Drain(b.Context()))
		}
		b.Run(steps+"/Lines", func(b *testing.B) {
			for b.Loop() {
				file, err := os.Open(job.input)
				require.NoError(b, err)
				run(b, pipeline.Lines(file))
				require.NoError(b, file.Close())
			}
		})
		b.Run(steps+"/ReadFile", func(b *testing.B) {
			for b.Loop() {
				job.write(job.checkpoint, "")
				run(b, job.lines())
			}
		})
	}
}
