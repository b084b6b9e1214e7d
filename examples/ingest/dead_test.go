//go:build unix

package main

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReplaySendsTheSameBytesWithTheSameKeys(t *testing.T) {
	j := newJob(t)
	records := []string{"\"caf\xe9 \xff\xed\xa0\x80\"", " [ \"<\u2028\uFFFD>\\n\" ]\t", "1", "1", text(200 << 10)}
	j.write("in", strings.Join(records, "\n"))
	j.answerWith(status(http.StatusBadRequest))
	first := j.ingest("-in in").exits(1)
	require.Len(t, first.commands(), 1)
	j.shell(first.commands()[0]).exits(1).finish()
	j.requireDelivered(records...)
}

func TestAFileOfOnlyBadLinesIsReplayedAndCanBeMended(t *testing.T) {
	j := newJob(t)
	j.write("in", "oops\n\xff\x00\n")
	j.ingest("-in in -dead dead").exits(1)
	j.ingest("-replay dead -dead again").exits(1)
	require.Equal(t, j.letters("dead"), j.letters("again"))
	require.Equal(t, []byte("\xff\x00"), j.letters("again")[1].Item.Raw)
	require.Empty(t, j.seen())

	j.write("mended", bom+strings.NewReplacer(`"oops"`, `"42"`, "\n", "\r\n\r\n").Replace(j.read("dead")))
	j.ingest("-replay mended").exits(1)
	j.requireDelivered("42")
}

func TestAnExistingFileIsAppendedTo(t *testing.T) {
	for name, old := range map[string]string{"whole": "old\nolder\n", "cut short": "old\n" + `{"stage":"se`} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			records := j.records("in", 3)
			j.write("dead", old)
			j.answerWith(status(http.StatusBadRequest))
			j.ingest("-in in -dead dead").exits(1).finish()
			require.True(t, strings.HasPrefix(j.read("dead"), old))
			j.requireDelivered(records...)
		})
	}
}

func TestReplayGoesOnPastLinesThatAreNotLetters(t *testing.T) {
	j := newJob(t)
	records := j.records("in", 3)
	j.write("dead", `{"n":"a plain record"}`+"\n"+`{"stage":"se`)
	j.answerWith(status(http.StatusBadRequest))
	j.ingest("-in in -dead dead").exits(1)

	j.answerWith(nil)
	j.ingest("-replay dead -dead again").exits(1)
	j.ingest("-replay again").exits(1)
	j.requireDelivered(records...)
	letters := j.letters("again")
	require.Len(t, letters, 2)
	require.Equal(t, "line 2 is not a dead letter", letters[1].Error)
	require.Equal(t, `{"stage":"se`, letters[1].Item.Body)
}

func TestTheFileBeingReadIsRefusedUnderAnyName(t *testing.T) {
	j := newJob(t)
	j.write("in", "1")
	require.NoError(t, os.Symlink("in", filepath.Join(j.dir, "soft")))
	require.NoError(t, os.Link(filepath.Join(j.dir, "in"), filepath.Join(j.dir, "hard")))
	for _, source := range []string{"-in in", "-replay in", "-in - <in"} {
		for _, dead := range []string{"./in", "soft", "hard"} {
			require.Contains(t, j.ingest(source+" -dead "+dead).exits(1).stderr.String(), "is the file being read")
		}
	}
	require.Equal(t, "1", j.read("in"))
	require.Empty(t, j.seen())
}

func TestNothingIsLostWhenTheDiskFillsUp(t *testing.T) {
	j := newJob(t)
	records := j.records("in", 1500)
	j.answerWith(status(http.StatusBadRequest))
	p := j.shell(`ulimit -f 2; exec "$INGEST" -url "$INGEST_URL" -in in -dead dead`).exits(1)
	rescued, message, _ := strings.Cut(p.stderr.String(), "ingest: ")
	require.Contains(t, message, "the letters that it lacks are on standard error")

	j.answerWith(nil)
	j.write("rescued", rescued)
	j.ingest("-replay rescued").exits(0)
	for _, command := range p.commands() {
		_ = j.shell(command).Run() // The replay reports the line that was cut short.
	}
	j.requireDelivered(records...)
}
