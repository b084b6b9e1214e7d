package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
)

const (
	maxLine   = 16 << 20    // the longest record
	maxLetter = 7 * maxLine // the longest dead letter: JSON may write one byte as six
)

// maxHeld is the bytes of records in the pipeline above which reading waits.
var maxHeld int64 = 64 << 20

// An input reads the records of -in, or of the dead letters in -replay.
type input struct {
	name   string
	file   io.ReadCloser
	info   os.FileInfo // nil for generated records
	id     string      // sets the keys of this input apart from those of any other
	replay bool
	skip   int

	lines int  // lines that were skipped or belong to the pipeline
	ended bool // there are no more

	held  atomic.Int64 // bytes in the pipeline
	freed chan struct{}
}

func openInput(o options) (*input, error) {
	in := &input{name: cmp.Or(o.in, o.replay), id: rand.Text(), replay: o.replay != "", skip: o.skip, freed: make(chan struct{}, 1)}
	if in.name == "" {
		in.file = demoRecords()
		return in, nil
	}
	file, err := os.Stdin, error(nil)
	if in.name != "-" {
		if file, err = os.Open(in.name); err != nil {
			return nil, err
		}
	}
	in.file = file
	if in.info, err = file.Stat(); err != nil {
		return nil, err
	}
	if in.info.IsDir() {
		return nil, fmt.Errorf("%s is a directory", in.name)
	}
	// An unchanged file gives the same keys in every run, so that it can be sent again after a crash.
	if path, err := filepath.Abs(in.name); err == nil && file != os.Stdin && in.info.Mode().IsRegular() {
		in.id = fmt.Sprintf("%q %d %d", path, in.info.Size(), in.info.ModTime().UnixNano())
	}
	return in, nil
}

// read is the source of the pipeline.
func (in *input) read(ctx context.Context, yield func(record) bool) error {
	reader, limit := bufio.NewReaderSize(interruptible(ctx, in.file, in.info), 64<<10), maxLine
	if in.replay {
		limit = maxLetter
	}
	if err := checkFormat(reader); err != nil && in.skip == 0 {
		in.ended = true
		return fmt.Errorf("%s %w", in.name, err)
	}
	var buffer []byte
	for in.waitForRoom(ctx) {
		var err error
		if buffer, err = readLine(reader, buffer[:0], limit+len(bom+"\r\n")); err != nil {
			if in.ended = errors.Is(err, io.EOF); !in.ended {
				return err
			}
			if in.lines < in.skip {
				return fmt.Errorf("-skip is %d, but the input ends at line %d", in.skip, in.lines)
			}
			return nil
		}
		in.lines++
		line := bytes.TrimPrefix(buffer, []byte(bom))
		line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
		if in.lines <= in.skip || (len(line) <= limit && len(bytes.TrimSpace(line)) == 0) {
			continue
		}
		r := record{File: in.name, Line: in.lines}
		switch {
		case len(line) > limit:
			r.Fault = fmt.Sprintf("is over the limit of %d MiB", limit>>20)
		case in.replay:
			if stored, ok := fromLetter(string(line)); ok {
				r = stored
			} else {
				r.Body, r.Fault = string(line), "is not a dead letter"
			}
		default:
			r.Body = string(line)
			r = r.withKey(fmt.Sprint(in.id, " ", in.lines))
		}
		in.held.Add(int64(len(r.Body)))
		yield(r)
	}
	return nil
}

// waitForRoom reports whether to read on. MaxPending counts records, whatever their size; this counts bytes.
func (in *input) waitForRoom(ctx context.Context) bool {
	for in.held.Load() > maxHeld && ctx.Err() == nil {
		select {
		case <-in.freed:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// release notes that r has left the pipeline.
func (in *input) release(r record) {
	in.held.Add(-int64(len(r.Body)))
	select {
	case in.freed <- struct{}{}:
	default:
	}
}
