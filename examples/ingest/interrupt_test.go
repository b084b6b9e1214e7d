//go:build unix

package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAfterCtrlCThePrintedCommandsDeliverExactlyWhatWasLeft(t *testing.T) {
	j := newJob(t)
	records := j.records(`Ann's "new" $file`, 1500)
	j.answerWith(hang)
	p := j.ingest(`-in Ann* -dead "it's \"dead\" *" -workers 4`).start()
	j.awaitCalls(4)
	p.interrupt().exits(1)
	require.Len(t, j.seen(), 4, "no call starts after Ctrl-C")
	require.Equal(t, "ingest: interrupted\n", p.stderr.String())
	require.Len(t, p.commands(), 2)
	p.finish()
	j.requireDelivered(records...)
}

func TestRunningCallsFinishAfterCtrlC(t *testing.T) {
	j := newJob(t)
	j.records("in", 1500)
	release := make(chan struct{})
	j.answerWith(func(http.ResponseWriter, *http.Request) { <-release })
	p := j.ingest("-in in -dead dead -workers 4").start()
	j.awaitCalls(4)
	p.interrupt()
	close(release)
	require.Contains(t, p.exits(1).stdout.String(), "\n4 done")
	require.Equal(t, 5, j.letters("dead")[0].Item.Line)
}

func TestAJobWhoseLastCallsFinishAfterCtrlCHasSucceeded(t *testing.T) {
	j := newJob(t)
	j.write("in", "1\n2")
	release := make(chan struct{})
	j.answerWith(func(http.ResponseWriter, *http.Request) { <-release })
	p := j.ingest("-in in").start()
	j.awaitCalls(2)
	p.interrupt()
	close(release)
	require.Empty(t, p.exits(0).commands())
}

func TestWaitingRecordsAreSavedAtOnce(t *testing.T) {
	j := newJob(t)
	records := j.records("in", 50)
	j.answerWith(status(http.StatusServiceUnavailable))
	p := j.ingest("-in in -outage 0 -workers 8 -backoff 'fixed(1h)'").start()
	j.awaitCalls(50)
	p.interrupt().exits(1).finish()
	j.requireDelivered(records...)
}

func TestEachSignalToEndSavesWhatIsUnfinished(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP} {
		t.Run(signal.String(), func(t *testing.T) {
			j := newJob(t)
			records := j.records("in", 3)
			j.answerWith(status(http.StatusServiceUnavailable))
			p := j.ingest("-in in -backoff 'fixed(1h)'").start()
			j.awaitCalls(3)
			require.NoError(t, p.Process.Signal(signal))
			p.exits(1).finish()
			j.requireDelivered(records...)
		})
	}
}

func TestUnderNohupAHangupIsIgnored(t *testing.T) {
	j := newJob(t)
	p := j.shell(`trap '' HUP; exec "$INGEST" -url "$INGEST_URL" -in -`)
	stdin, err := p.StdinPipe()
	require.NoError(t, err)
	p.start()
	for n := 1; n <= 3; n++ {
		_, err = fmt.Fprintln(stdin, n)
		require.NoError(t, err)
		j.awaitCalls(n)
		require.NoError(t, p.Process.Signal(syscall.SIGHUP))
	}
	require.NoError(t, stdin.Close())
	p.exits(0)
}

func TestASecondCtrlCCutsCallsOffAndLosesNothing(t *testing.T) {
	j := newJob(t)
	records := j.records("in", 3)
	j.answerWith(hang)
	p := j.ingest("-in in").start()
	j.awaitCalls(3)
	p.interrupt().interrupt().exits(1)
	p.finish()
	j.requireDelivered(records...)
}

func TestAbortEndsACallThatStillHasItsContext(t *testing.T) {
	j := newJob(t)
	abort, cutOff := context.WithCancel(t.Context())
	j.answerWith(func(w http.ResponseWriter, r *http.Request) {
		cutOff()
		hang(w, r)
	})
	_, err := newSender(abort, j.url, 1).send(t.Context(), record{Body: "1"})
	require.ErrorIs(t, err, context.Canceled)
}

func TestCtrlCDuringAReplay(t *testing.T) {
	j := newJob(t)
	records := j.records("in", 1500)
	j.answerWith(status(http.StatusBadRequest))
	first := j.ingest("-in in -workers 4").exits(1)

	j.answerWith(hang)
	replay := j.shell(first.commands()[0]).start()
	j.awaitCalls(len(records) + 4)
	replay.interrupt().interrupt().exits(1)
	require.Len(t, replay.commands(), 2)
	replay.finish()
	j.requireDelivered(records...)
}

func TestCtrlCWhileStandardInputBlocksInMidLine(t *testing.T) {
	j := newJob(t)
	p := j.ingest("-in -")
	stdin, err := p.StdinPipe()
	require.NoError(t, err)
	p.start()
	_, err = io.WriteString(stdin, "1\n\n2\n34")
	require.NoError(t, err)
	j.awaitCalls(2)
	p.interrupt().exits(1)

	require.Len(t, p.commands(), 1)
	rest := j.shell(p.commands()[0])
	rest.Stdin = strings.NewReader("1\n\n2\n3456\n7\n")
	rest.exits(0)
	j.requireDelivered("1", "2", "3456", "7")
}

func TestAPipeThatEndsJustBeforeCtrlCIsNotTakenAsComplete(t *testing.T) {
	device, err := os.Stat(os.DevNull)
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(10*time.Millisecond, cancel)
		_, err := io.ReadAll(interruptible(ctx, strings.NewReader("12"), device))
		require.ErrorIs(t, err, context.Canceled)
	})
}

func TestCtrlCThatKilledTheReaderOfOurOutput(t *testing.T) {
	j := newJob(t)
	j.records("in", 3)
	j.answerWith(status(http.StatusServiceUnavailable))
	p := j.ingest("-in in -dead dead -backoff 'fixed(1h)'")
	p.Stdout = nil
	tee, err := p.StdoutPipe()
	require.NoError(t, err)
	p.start()
	j.awaitCalls(3)
	require.NoError(t, tee.Close())
	require.NoError(t, p.Process.Signal(os.Interrupt))
	p.exits(1)
	require.Len(t, j.letters("dead"), 3)
}
