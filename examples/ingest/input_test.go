//go:build unix

package main

import (
	"bytes"
	"compress/gzip"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const bom = "\uFEFF"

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
		"a line at the limit": {bom + text(maxRecord) + "\r\n" + b, []string{text(maxRecord), b}},
		"CR":                  {a + "\r" + b + "\r", []string{a, b}},
		"UTF-16":              {"\xff\xfe{\x00}\x00\r\x00\n\x001\x00", []string{"{}", "1"}},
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
	j.write("in", "1\n\n{oops\n"+text(maxRecord+1)+"\n"+strings.Repeat(" ", 2*maxRecord)+"5\n6\n")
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
	require.Equal(t, "line 4 is over the limit of 2 MiB", letters[1].Error)
	require.Equal(t, "line 5 is over the limit of 2 MiB", letters[2].Error)
}

func TestFilesInOtherFormatsAreRefusedWhole(t *testing.T) {
	j := newJob(t)
	for file, want := range map[string]string{
		bom + "[\r\n  1,\r\n  2\r\n]":         "has JSON that spans lines",
		"{\n  \"a\": [\n    1\n  ]\n}\n":      "has JSON that spans lines",
		"[{\n\t\"a\": [\n    1\n  ]\n}]\n":    "has JSON that spans lines",
		"{\x00}\x00":                          "is compressed, or UTF-16",
		"\xff\xfe[\x00\n\x001\x00\n\x00]\x00": "has JSON that spans lines",
		"PK\x03\x04\n7\n":                     "is compressed",
		"\x1f\x8b\x08\x08\n7\n":               "is a gzip file that is cut short",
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

func TestGzipIsReadAndOneThatIsCutShortSaysSoAfterItsWholeLines(t *testing.T) {
	j := newJob(t)
	records := j.records("in", 300)
	var data bytes.Buffer
	w := gzip.NewWriter(&data)
	_, _ = w.Write([]byte(j.read("in") + `{"cut`))
	require.NoError(t, w.Flush())
	j.write("cut.gz", data.String())
	stderr := j.ingest("-in cut.gz -dead dead").exits(1).stderr.String()
	require.Contains(t, stderr, "cut.gz is a gzip file that is cut short: lines: line 301")
	j.requireDelivered(records...)
	require.Empty(t, j.letters("dead"))

	_, _ = w.Write([]byte(`":1}`))
	require.NoError(t, w.Close())
	j.write("whole.gz", data.String())
	j.ingest("-in - -skip 300 <whole.gz").exits(0)
	j.requireDelivered(append(records, `{"cut":1}`)...)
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
	p := j.ingest("-in in -workers 5").start()
	j.awaitCalls(5)
	require.NoError(t, p.Process.Kill())
	p.exits(-1)

	j.answerWith(nil)
	j.ingest("-in ./in").exits(0)
	j.requireDelivered(records...)
}

func TestReadingWaitsWhileLargeRecordsAreUnfinished(t *testing.T) {
	j := newJob(t)
	j.write("in", strings.Repeat(text(300<<10)+"\n", 40))
	j.answerWith(status(http.StatusServiceUnavailable))
	p := j.ingest("-in in -dead dead").start()
	j.awaitCalls(12)
	p.interrupt().exits(1)
	require.Less(t, len(j.letters("dead")), 6, "1 MiB holds three")
}

func TestAFileNameThatIsNotUTF8DoesNotSpoilALetter(t *testing.T) {
	j := newJob(t)
	if err := os.WriteFile(filepath.Join(j.dir, "caf\xe9"), []byte("1"), 0o600); err != nil {
		t.Skip("the file system refuses such names")
	}
	j.answerWith(status(http.StatusBadRequest))
	j.ingest("-in caf*").exits(1).finish()
	j.requireDelivered("1")
}
