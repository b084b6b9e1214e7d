// Package progress shows how far a job has come, on a terminal or in a log.
package progress

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/internal/meter"
)

const (
	drawEvery   = 200 * time.Millisecond
	firstLogAt  = 10 * time.Second // Each wait for a line of a log is twice the last,
	maxLogPause = 5 * time.Minute  // up to this.
	downAfter   = 3 * time.Second  // A shorter outage is not worth a word.

	clearLine = "\r\x1b[K"
	// With wrapping off, a narrow terminal cuts the line, which could not be cleared otherwise.
	wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h"
)

// Show writes to w the progress of the stage.Map, stage.Walk, stage or pipeline that
// is run with the context it returns. If there are several, it adds them up. It leaves
// out the jobs that their calls start. Call end when the job is over, for a summary.
//
// total is the number of items, which for a pipeline are the values of its source. With
// 0, Map gives its length and pipeline.ReadFile the size of its file; other jobs get no
// bar and no time left.
//
// If w is a terminal, one line is drawn again and again. Otherwise a plain line is written
// now and then, and when a service goes down or comes back. A nil w shows nothing.
func Show(ctx context.Context, w io.Writer, total int) (_ context.Context, end func()) {
	if w == nil {
		return ctx, func() {}
	}
	return show(ctx, w, total, isTerminal(w))
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

func show(ctx context.Context, w io.Writer, total int, terminal bool) (context.Context, func()) {
	counts, job := new(meter.Meter), newJob(total)
	over := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		ticks := time.Tick(drawEvery)
		for logAt, wasDown := firstLogAt, false; ; wasDown = job.isDown() {
			select {
			case <-ticks:
			case <-over:
				return
			}
			switch job.update(counts.Read()); {
			case terminal:
				fmt.Fprint(w, clearLine+wrapOff+job.status(true)+" "+wrapOn) // A line that is cut ends with its last character.
			case job.age() >= logAt:
				logAt = job.age() + min(logAt, maxLogPause)
				fallthrough
			case job.isDown() != wasDown:
				fmt.Fprintln(w, job.status(false))
			}
		}
	})
	return context.WithValue(ctx, meter.Key{}, counts), sync.OnceFunc(func() {
		close(over)
		drawing.Wait()
		if terminal {
			fmt.Fprint(w, clearLine)
		}
		job.update(counts.Read())
		fmt.Fprintln(w, job.summary())
	})
}
