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
	var mu sync.Mutex
	midLine, store := false, func() error { return nil } // midLine: what has been written may not end with a newline
	switch w := w.(type) {
	case interface{ Flush() error }:
		store = w.Flush
	case *os.File:
		if info, err := w.Stat(); err == nil && info.Mode().IsRegular() {
			midLine, store = endsMidLine(w.Name(), info), w.Sync
		}
	}
	return func(_ context.Context, f Failure) error {
		line, err := f.MarshalJSON()
		mu.Lock()
		defer mu.Unlock()
		if midLine {
			line = append([]byte("\n"), line...)
		}
		if err == nil {
			_, err = w.Write(append(line, '\n'))
		}
		if midLine = err != nil; err == nil {
			err = store()
		}
		if err != nil {
			return fmt.Errorf("writing a failure: %w", err)
		}
		return nil
	}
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
