package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"github.com/retrypipe/retrypipe/pipeline"
)

// deadLetters appends failures to a file, as JSON Lines.
type deadLetters struct {
	file      *os.File
	write     func(context.Context, pipeline.Failure) error
	regular   bool   // not a device or a pipe
	generated bool   // we chose its name, so we remove it if it stays empty
	before    int    // lines from earlier jobs
	saved     int    // lines from this job
	first     string // the error of the first letter of this run
	err       error  // the first failure to write
}

// openDeadLetters runs before any record is sent, so that a bad -dead costs nothing.
func openDeadLetters(o options, input os.FileInfo) (d *deadLetters, err error) {
	d = &deadLetters{generated: o.dead == ""}
	switch {
	case o.dead != "":
		d.file, err = os.OpenFile(o.dead, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	case o.checkpoint != "": // Each run of the job must find the letters of the earlier ones.
		d.file, err = os.OpenFile(o.checkpoint+".dead.jsonl", os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	case o.url == "":
		d.file, err = os.CreateTemp("", "dead-*.jsonl")
	default:
		d.file, err = os.CreateTemp(".", "dead-*.jsonl")
	}
	if err == nil {
		err = d.countLines(input)
	}
	if err != nil {
		return nil, fmt.Errorf("-dead: %w", err)
	}
	// Given the file itself, WriteFailures would sync each letter. One sync for many is enough here.
	d.write = pipeline.WriteFailures(struct{ io.Writer }{d.file})
	return d, nil
}

// countLines also ends a last line that a crash cut short.
func (d *deadLetters) countLines(input os.FileInfo) error {
	info, err := d.file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	if os.SameFile(info, input) {
		return fmt.Errorf("%s is the file being read; choose another", d.file.Name())
	}
	d.regular = true
	buffer, last := make([]byte, 64<<10), byte('\n')
	for err == nil {
		var n int
		if n, err = d.file.Read(buffer); n > 0 {
			d.before += bytes.Count(buffer[:n], []byte("\n"))
			last = buffer[n-1]
		}
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	if last == '\n' {
		return nil
	}
	d.before++
	_, err = d.file.WriteString("\n")
	return err
}

// save writes f to the file. Once that has failed, it writes nothing more.
func (d *deadLetters) save(ctx context.Context, f pipeline.Failure) error {
	if d.err == nil {
		d.err = d.write(ctx, f)
	}
	if d.err == nil {
		d.saved++
		d.first = cmp.Or(d.first, f.Err.Error())
	}
	return d.err
}

func (d *deadLetters) sync() error {
	if !d.regular {
		return nil
	}
	return d.file.Sync()
}

func (d *deadLetters) close() error {
	err := errors.Join(d.sync(), d.file.Close())
	if d.generated && d.before+d.saved == 0 {
		_ = os.Remove(d.file.Name()) // It holds no letter.
	}
	return err
}

// letter returns f as it is stored: its item is a record, at whichever step it failed.
func (in *input) letter(f pipeline.Failure) pipeline.Failure {
	r, parsed := f.Item.(record)
	if !parsed {
		r = in.record(f.Item.(pipeline.Line))
	}
	if !utf8.ValidString(r.Body) {
		r.Raw, r.Body = []byte(r.Body), "" // JSON would replace the invalid bytes of a string.
	}
	f.Stage, f.Item = "send", r
	return f
}
