package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/lines"
	"github.com/retrypipe/retrypipe/internal/meter"
)

// ReadFile returns the lines of a file, as [Lines] does. An error in reading it, such as for
// a gzip file that is cut short, stops the pipeline once the lines before it are finished.
//
// If checkpoint is not "", that file says how far the lines are finished, as by
// [Stream.Commit], and the next run starts there. After a crash, about the last second's
// lines come again, and those after one that was waiting. The input may grow, move or
// be compressed between runs. The pipeline stops before any line if a finished line has
// changed, or if checkpoint is another kind of file or cannot be written. Delete the
// checkpoint to start again.
//
// A failure's origins are [Line]s. A line over 128 MiB is a failure of "readfile-1".
func ReadFile(path, checkpoint string) Stream[Line] {
	return Stream[Line]{func(r *run, sc scope) flow[Line] {
		f := &fileSource{step: newStep[Line](r, sc, "readfile", ""), path: path, checkpoint: checkpoint}
		r.finishers = append(r.finishers, f.reportError) // in case a line was cut off
		read := Stream[fileLine]{func(*run, scope) flow[fileLine] { return flow[fileLine]{each: f.each} }}
		committed := read.commit("checkpoint", Commits[fileLine]{Save: f.save}).plan(r, sc)
		return flow[Line]{func(emit emitter[Line]) {
			committed.each(func(line fileLine, t *token) {
				switch {
				case line.marksError:
					t.release(finished, nil)
				case f.lines.TooLong != nil:
					f.fail(line.Line, t, fmt.Errorf("%s: %w", path, f.lines.TooLong), hooks.Declined)
				default:
					emit(line.Line, t)
				}
			})
		}, committed.tracking}
	}}
}

// fileLine is a position in the file.
type fileLine struct {
	Line
	sum uint32 // of the lines up to this one
	// marksError is set in a repeat of the last line before an error. The pipeline stops when
	// that is saved. A stop any sooner would cut off whole lines, at every run.
	marksError bool
}

// fileSource is one run of ReadFile.
type fileSource struct {
	step[Line]
	path, checkpoint string
	lines            *lines.Scanner
	last             fileLine // that was emitted
	err              error    // from reading, until it is reported
}

func (f *fileSource) each(emit emitter[fileLine]) {
	if err := f.read(emit); err != nil {
		f.err, f.last.marksError = fmt.Errorf("reading %s: %w", f.path, err), true
		emit(f.last, nil)
	}
}

// read emits the lines after the checkpoint.
func (f *fileSource) read(emit emitter[fileLine]) error {
	file, err := os.Open(f.path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	f.lines = lines.NewScanner(file, maxLine, func() bool { return wanted(f.run, f.scope.until) })
	skipped, err := f.resume(info)
	if err != nil {
		return fmt.Errorf("the checkpoint %s: %w", f.checkpoint, err)
	}
	shown, counted := f.run.progress.meter, f.lines.Offset()
	shown.Add(meter.Counts{TotalBytes: info.Size(), Skipped: skipped, SkippedBytes: counted})
	for f.lines.Scan() {
		var counter *token
		if shown != nil {
			size := max(f.lines.Offset()-counted, 0)
			counter, counted = f.run.progress.counter(size), counted+size
		}
		f.last.Line, f.last.sum = Line{f.lines.Number, string(f.lines.Text)}, addToSum(f.last.sum, f.lines.Text)
		emit(f.last, counter)
	}
	return f.lines.Err
}

// resume reads past the lines that the checkpoint covers, and returns how many they are.
// It proves that the checkpoint can be written.
func (f *fileSource) resume(input os.FileInfo) (skipped int64, err error) {
	if f.checkpoint == "" {
		return 0, nil
	}
	c, err := readCheckpoint(f.checkpoint, input)
	for ; err == nil && f.lines.Number < c.Line && f.lines.Scan(); skipped++ {
		f.last.sum = addToSum(f.last.sum, f.lines.Text)
	}
	switch {
	case err != nil || f.lines.Err != nil || !wanted(f.run, f.scope.until):
		return skipped, cmp.Or(err, f.lines.Err)
	case f.lines.IsAtEnd || f.lines.Number != c.Line || f.last.sum != c.Sum:
		return 0, fmt.Errorf("it is for another file, or the first %d lines have changed; delete it to start again", c.Line)
	}
	return skipped, writeCheckpoint(f.checkpoint, c.Line, c.Sum)
}

func (f *fileSource) save(_ context.Context, line fileLine) error {
	if line.marksError {
		defer f.reportError()
	}
	if f.checkpoint == "" || line.Number == 0 {
		return nil
	}
	return writeCheckpoint(f.checkpoint, line.Number, line.sum)
}

func (f *fileSource) reportError() {
	if f.err != nil {
		f.run.stop(f.name, f.err, keepSinkOpen)
		f.err = nil
	}
}
