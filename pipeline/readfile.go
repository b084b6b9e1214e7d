package pipeline

import (
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/lines"
	"github.com/retrypipe/retrypipe/internal/meter"
)

// ReadFile returns the lines of a file, as [Lines] does, also if it is compressed with
// gzip. An error in reading it, such as for a gzip file that is cut short, stops the
// pipeline once the lines before it are finished.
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
		f := &fileSource{transformStep: newTransformStep[Line](r, sc, "readfile"), path: path, checkpoint: checkpoint}
		r.trackers = append(r.trackers, f)
		read := Stream[fileLine]{func(*run, scope) flow[fileLine] { return flow[fileLine]{each: f.each} }}
		committed := read.commit("checkpoint", Commits[fileLine]{Save: f.save}).plan(r, sc)
		return flow[Line]{func(emit emitter[Line]) {
			committed.each(func(line fileLine, t *token) {
				if line.Text != "" {
					emit(line.Line, t)
				} else {
					f.fail(line.Line, t, f.tooLong, hooks.Declined)
				}
			})
		}, committed.tracking}
	}}
}

// fileLine is a line with the checksum of the lines up to it. One that is too long has no text.
type fileLine struct {
	Line
	sum uint32
}

// fileSource is one run of ReadFile.
type fileSource struct {
	transformStep[Line]
	path, checkpoint string
	tooLong          error // of the line that is being emitted

	mu          sync.Mutex
	saved, last int   // line numbers; last is that of the last line before err
	err         error // from reading, until it is reported
}

func (f *fileSource) each(emit emitter[fileLine]) {
	last, err := f.read(emit)
	if err != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.last, f.err = last, fmt.Errorf("reading %s: %w", f.path, err)
		f.reportIfFinished()
	}
}

// read emits the lines after the checkpoint, and returns the number of the last one.
func (f *fileSource) read(emit emitter[fileLine]) (last int, err error) {
	file, err := openText(f.path, func() bool { return wanted(f.run, f.scope.until) })
	if err != nil {
		return 0, err
	}
	defer file.Close()
	shown := f.run.progress.meter
	shown.Add(meter.Counts{TotalBytes: file.info.Size()})
	if f.checkpoint != "" {
		skipped, err := file.resume(f.checkpoint)
		if err != nil {
			return 0, fmt.Errorf("the checkpoint %s: %w", f.checkpoint, err)
		}
		shown.Add(meter.Counts{Skipped: skipped, SkippedBytes: file.advance()})
	}
	for {
		text, err := file.next()
		switch {
		case err == nil:
		case err == io.EOF: //nolint:errorlint // An error that only wraps EOF is no clean end.
			return last, nil
		case errors.Is(err, lines.ErrTooLong):
			f.tooLong = fmt.Errorf("%s: %w", f.path, err)
		default:
			return last, err
		}
		var counter *token
		if shown != nil {
			counter = f.run.progress.counter(file.advance())
		}
		last = file.lines.Number
		emit(fileLine{Line{last, string(text)}, file.sum}, counter)
	}
}

func (f *fileSource) save(_ context.Context, line fileLine) error {
	if f.checkpoint != "" {
		if err := writeCheckpoint(f.checkpoint, line.Number, line.sum); err != nil {
			return err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.saved = line.Number
	f.reportIfFinished()
	return nil
}

// reportIfFinished needs the lock. A stop any sooner would cut off whole lines, at every run.
func (f *fileSource) reportIfFinished() {
	if f.err != nil && f.saved >= f.last {
		f.run.stop(f.name, f.err, keepSinkOpen)
		f.err = nil
	}
}

func (*fileSource) start() {}

func (f *fileSource) finish() {
	f.last = 0
	f.reportIfFinished()
}

// textFile is an open file, and how far it has been read.
type textFile struct {
	*os.File
	info    os.FileInfo
	lines   *lines.Reader
	wanted  func() bool
	sum     uint32 // of the lines so far
	fetched int64  // bytes from the disk
	counted int64  // of those, by advance
}

func openText(path string, wanted func() bool) (*textFile, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f := &textFile{File: file, wanted: wanted}
	raw := bufio.NewReader(f)
	var text io.Reader = raw
	f.info, err = file.Stat()
	if magic, _ := raw.Peek(2); err == nil && string(magic) == "\x1f\x8b" {
		text, err = gzip.NewReader(raw)
	}
	if err != nil {
		return nil, errors.Join(explainEOF(err), file.Close())
	}
	f.lines = lines.NewReader(text, maxLine, wanted)
	return f, nil
}

func (f *textFile) Read(p []byte) (int, error) {
	n, err := f.File.Read(p)
	f.fetched += int64(n)
	return n, err
}

// next is [lines.Reader.Next], with the line's number in an error.
func (f *textFile) next() ([]byte, error) {
	text, err := f.lines.Next()
	if err == nil || errors.Is(err, lines.ErrTooLong) {
		f.sum = addToSum(f.sum, text)
	}
	if err != nil && err != io.EOF { //nolint:errorlint // as above
		err = fmt.Errorf("line %d: %w", f.lines.Number, explainEOF(err))
	}
	return text, err
}

// advance returns about how many bytes of the file the lines since its last call took.
func (f *textFile) advance() int64 {
	n := max(int64(float64(f.fetched)*f.lines.Used())-f.counted, 0)
	f.counted += n
	return n
}

func explainEOF(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the gzip file is cut short: %w", err)
	}
	return err
}
