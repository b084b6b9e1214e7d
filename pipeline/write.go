package pipeline

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
)

// WriteFailures returns a function for [Stream.DeadLetters] that writes each failure
// to w as a line of JSON, for [Replay]. It is safe for concurrent use.
//
// A letter is stored when the function returns, since its source may be acknowledged
// next: a writer with a Flush method is flushed, and a regular file is synced. If a
// crash has cut the file's last line short, the first letter starts a new one.
func WriteFailures(w io.Writer) func(context.Context, Failure) error {
	out := &failureWriter{w: w}
	if file, ok := w.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			out.file, out.midLine = file, endsMidLine(file.Name(), info)
		}
	}
	return func(_ context.Context, f Failure) error {
		if err := out.write(f); err != nil {
			return fmt.Errorf("writing a failure: %w", err)
		}
		return nil
	}
}

type failureWriter struct {
	mu      sync.Mutex
	w       io.Writer
	file    *os.File // w, if that is a regular file
	midLine bool     // what has been written may not end with a newline
}

func (w *failureWriter) write(f Failure) error {
	line, err := f.MarshalJSON()
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.midLine {
		line = append([]byte("\n"), line...)
	}
	_, err = w.w.Write(append(line, '\n'))
	w.midLine = err != nil
	switch buffered, isBuffered := w.w.(interface{ Flush() error }); {
	case err != nil:
		return err
	case isBuffered:
		return buffered.Flush()
	case w.file != nil:
		return w.file.Sync()
	}
	return nil
}

// endsMidLine reports whether a file's last line may lack its newline. It opens the
// file again, as the caller may have done so only for writing.
func endsMidLine(name string, info os.FileInfo) bool {
	if info.Size() == 0 {
		return false
	}
	file, err := os.Open(name)
	if err != nil {
		return true
	}
	defer file.Close()
	var last [1]byte
	_, err = file.ReadAt(last[:], info.Size()-1)
	return err != nil || last[0] != '\n'
}
