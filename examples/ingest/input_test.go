//go:build unix

package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

func text(size int) string { return `"` + strings.Repeat("x", size-2) + `"` }

func TestRecordsAreSentByteForByte(t *testing.T) {
	a, b := ` {"b": 1.50, "a":"<é\u00e9>"}	`, `[12345678901234567890]`
	for name, c := range map[string]struct {
		file string
		want []string
	}{
		"clean":               {a + "\n" + b + "\n", []string{a, b}},
		"BOM":                 {bom + a + "\n" + b + "\n", []string{a, b}},
		"joined files":        {bom + a + "\n" + bom + b + "\n", []string{a, b}},
		"CRLF":                {a + "\r\n" + b + "\r\n", []string{a, b}},
		"blank lines":         {"\n" + a + "\n \t\r\n\n" + b + "\n\n", []string{a, b}},
		"no last newline":     {a + "\n" + b, []string{a, b}},
		"identical lines":     {a + "\n" + a + "\n", []string{a, a}},
		"not UTF-8":           {"\"caf\xe9\"\n", []string{"\"caf\xe9\""}},
		"a line at the limit": {bom + text(maxLine) + "\r\n" + b, []string{text(maxLine), b}},
		"empty":               {"", nil},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			j.write("in", c.file)
			j.ingest("-in in").exits(0)
			j.requireDelivered(c.want...)
		})
	}
}

func TestStandardInput(t *testing.T) {
	j := newJob(t)
	p := j.ingest("-in -")
	p.Stdin = strings.NewReader("1\n2")
	p.exits(0)
	j.requireDelivered("1", "2")
}

func TestBadLinesBecomeDeadLettersThatNameTheirLine(t *testing.T) {
	j := newJob(t)
	j.write("in", "1\n\n{oops\n"+text(maxLine+1)+"\n"+strings.Repeat(" ", 2*maxLine)+"5\n6\n")
	p := j.ingest("-in in -dead dead").exits(1)
	require.Contains(t, p.stderr.String(), "3 not delivered")
	j.requireDelivered("1", "6")

	j.ingest("-replay dead -dead again").exits(1)
	j.requireDelivered("1", "6")
	require.Equal(t, j.letters("dead"), j.letters("again"))
	letters := j.letters("dead")
	require.Len(t, letters, 3)
	require.Equal(t, "{oops", letters[0].Item.Body)
	require.Contains(t, letters[0].Error, "line 3 is not JSON: invalid character 'o'")
	require.Equal(t, "line 4 is over the limit of 16 MiB", letters[1].Error)
	require.Equal(t, "line 5 is over the limit of 16 MiB", letters[2].Error)
}

func TestFilesInOtherFormatsAreRefusedWhole(t *testing.T) {
	j := newJob(t)
	for file, want := range map[string]string{
		bom + "[\r\n  1,\r\n  2\r\n]":      "has JSON that spans lines",
		"{\n  \"a\": [\n    1\n  ]\n}\n":   "has JSON that spans lines",
		"[{\n\t\"a\": [\n    1\n  ]\n}]\n": "has JSON that spans lines",
		"\xff\xfe{\x00}\x00":               "is compressed or UTF-16",
		"\x1f\x8b\x08\x08\n7\n":            "is compressed or UTF-16",
		"{}\r{}\r":                         "ends its lines with CR alone",
	} {
		j.write("in", file)
		p := j.ingest("-in in").exits(1)
		require.Contains(t, p.stderr.String(), "ingest: in "+want)
		require.Empty(t, p.commands())
	}
	require.Empty(t, j.seen())

	j.write("in", "{\n{}\n")
	require.Contains(t, j.ingest("-in in").exits(1).stderr.String(), "line 1 is not JSON")
	j.requireDelivered("{}")
}

func TestKeysOfDifferentInputsDoNotCollide(t *testing.T) {
	j := newJob(t)
	j.write("a", "1\n")
	j.write("b", "1\n")
	j.ingest("-in a").exits(0)
	j.ingest("-in b").exits(0)
	j.ingest("-in - <a").exits(0)
	j.ingest("-in - <a").exits(0)
	j.write("a", "1\n2\n")
	j.ingest("-in a").exits(0)
	j.requireDelivered("1", "1", "1", "1", "1", "2")
}

func TestAnUnchangedFileKeepsItsKeysAfterACrash(t *testing.T) {
	j := newJob(t)
	records := j.records("in", 5)
	j.answerWith(hang)
	p := j.ingest("-in in").start()
	j.awaitCalls(5)
	require.NoError(t, p.Process.Kill())
	p.exits(-1)

	j.answerWith(nil)
	j.ingest("-in ./in").exits(0)
	j.requireDelivered(records...)
}

func TestReadingWaitsWhileLargeRecordsAreHeld(t *testing.T) {
	const size = 4 << 20
	fit := int(maxHeld / size)
	name := filepath.Join(t.TempDir(), "in")
	require.NoError(t, os.WriteFile(name, []byte(strings.Repeat(text(size)+"\n", fit+4)), 0o600))
	synctest.Test(t, func(t *testing.T) {
		in, err := openInput(options{in: name})
		require.NoError(t, err)
		defer in.file.Close()
		ctx, cancel := context.WithCancel(t.Context())
		held, done := make(chan record, 2*fit), make(chan error)
		go func() { done <- in.read(ctx, func(r record) bool { held <- r; return true }) }()

		synctest.Wait()
		require.Len(t, held, fit+1)
		in.release(<-held)
		synctest.Wait()
		require.Len(t, held, fit+1)
		cancel()
		require.NoError(t, <-done)
		require.Equal(t, fit+2, in.lines)
	})
}
