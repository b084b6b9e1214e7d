package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"github.com/retrypipe/retrypipe/pipeline"
)

// deadLetters appends failures to a file, as JSON Lines.
type deadLetters struct {
	file    *os.File
	regular bool   // not a device or a pipe
	ours    bool   // we chose its name, so we remove it if it stays empty
	before  int    // lines from earlier runs
	torn    bool   // after those comes one that was cut short
	saved   int    // lines from this run
	first   string // the error of the first of those
	err     error  // the first failure to write
}

// openDeadLetters runs before any record is sent, so that a bad -dead costs nothing.
func openDeadLetters(o options, input os.FileInfo) (d *deadLetters, err error) {
	d = &deadLetters{ours: o.dead == ""}
	switch {
	case o.dead != "":
		d.file, err = os.OpenFile(o.dead, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	case o.url == "":
		d.file, err = os.CreateTemp("", "dead-*.jsonl")
	default:
		d.file, err = os.CreateTemp(".", "dead-*.jsonl")
	}
	if err == nil {
		err = d.inspect(input)
	}
	if err != nil {
		return nil, fmt.Errorf("-dead: %w", err)
	}
	return d, nil
}

func (d *deadLetters) inspect(input os.FileInfo) error {
	info, err := d.file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	if os.SameFile(info, input) {
		return fmt.Errorf("%s is the file being read; choose another", d.file.Name())
	}
	d.regular = true
	for buffer := make([]byte, 64<<10); ; {
		n, err := d.file.Read(buffer)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		d.before += bytes.Count(buffer[:n], []byte("\n"))
		d.torn = buffer[n-1] != '\n'
	}
}

// save writes f to the file. Once that has failed, it writes nothing more.
func (d *deadLetters) save(f pipeline.Failure) error {
	if d.err != nil {
		return d.err
	}
	line := letter(f)
	if d.torn {
		line, d.torn = append([]byte("\n"), line...), false
		d.before++
	}
	if _, d.err = d.file.Write(line); d.err == nil {
		d.saved++
		d.first = cmp.Or(d.first, f.Err.Error())
	}
	return d.err
}

// rescue keeps what a stop left unfinished: on standard error, if not in the file.
func (d *deadLetters) rescue(f pipeline.Failure) {
	if d.save(f) != nil {
		_, _ = os.Stderr.Write(letter(f)) // There is nowhere left to turn.
	}
}

func (d *deadLetters) close() error {
	var err error
	if d.regular && d.saved > 0 {
		err = d.file.Sync()
	}
	err = errors.Join(err, d.file.Close())
	if d.ours && d.saved == 0 {
		_ = os.Remove(d.file.Name()) // It holds no letter.
	}
	if d.err != nil {
		return fmt.Errorf("-dead: %w; the letters that it lacks are on standard error: save them to a file for -replay", d.err)
	}
	return err
}

// letter returns f as a line of the file.
func letter(f pipeline.Failure) []byte {
	if r := f.Item.(record); !utf8.ValidString(r.Body) {
		r.Raw, r.Body = []byte(r.Body), "" // JSON would replace the odd bytes of a string.
		f.Item = r
	}
	line, _ := f.MarshalJSON() // A record has nothing that JSON cannot hold.
	return append(line, '\n')
}
