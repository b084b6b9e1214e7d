package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/retrypipe/retrypipe/pipeline"
)

const (
	checkpointVersion = 1
	maxCheckpoint     = 64 << 10
)

// A checkpoint says how far a job has come. It is stored as one JSON object.
type checkpoint struct {
	Version    int    `json:"version"`
	Input      string `json:"input"`       // its path, size and modification time
	SHA256     string `json:"sha256"`      // of its content
	Line       int    `json:"line"`        // each line up to this one is delivered or a dead letter
	DeadBefore int    `json:"dead_before"` // the lines that the dead-letter file had when the job began
}

func parseCheckpoint(text []byte) (checkpoint, error) {
	c := checkpoint{Line: -1, DeadBefore: -1}
	err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\uFEFF")), &c)
	switch {
	case c.Version > checkpointVersion:
		return c, fmt.Errorf("has version %d; this program reads version %d", c.Version, checkpointVersion)
	case err != nil || c.Version != checkpointVersion || c.Input == "" || c.SHA256 == "" || c.Line < 0 || c.DeadBefore < 0:
		return c, errors.New("is not a checkpoint, or is damaged")
	}
	return c, nil
}

// resume makes in and dead carry on from the checkpoint in -checkpoint, or starts a new one there.
func resume(o options, in *input, dead *deadLetters) (checkpoint, error) {
	if !in.isFile() {
		return checkpoint{}, errors.New("needs -in or -replay to name a regular file, which another run can read again")
	}
	sum := sha256.New()
	if _, err := io.Copy(sum, io.NewSectionReader(in.file.(*os.File), 0, in.info.Size())); err != nil {
		return checkpoint{}, err
	}
	c := checkpoint{checkpointVersion, in.id, fmt.Sprintf("%x", sum.Sum(nil)), 0, dead.before}
	if o.url == "" { // The demo server keeps nothing, so a real job must not carry on from here.
		c.Input += ", sent to the demo server"
	}

	text, err := readCheckpoint(o.checkpoint, in, dead)
	if err != nil {
		return c, err
	}
	if len(text) > 0 {
		stored, err := parseCheckpoint(text)
		if err != nil {
			return c, err
		}
		if stored.Input != c.Input || stored.SHA256 != c.SHA256 {
			return c, fmt.Errorf("is not for %s as it is now, but for another or a changed input: %.300s", in.name, stored.Input)
		}
		c.Line, c.DeadBefore = stored.Line, min(stored.DeadBefore, dead.before)
		in.skip, in.resumedUntil = max(in.skip, c.Line), time.Now().Add(o.timeout)
		dead.before, dead.saved = c.DeadBefore, dead.before-c.DeadBefore
		fmt.Printf("Carrying on after line %d, as %s says.\n", c.Line, o.checkpoint)
	}
	return c, c.write(o.checkpoint)
}

// readCheckpoint returns no text if the file is missing or empty. It refuses a file that must not be replaced.
func readCheckpoint(name string, in *input, dead *deadLetters) ([]byte, error) {
	info, err := os.Stat(name)
	deadInfo, _ := dead.file.Stat() // Without it, SameFile is false.
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case os.SameFile(info, in.info) || os.SameFile(info, deadInfo):
		return nil, errors.New("is also the input or the dead-letter file; choose another")
	case !info.Mode().IsRegular() || info.Size() > maxCheckpoint:
		return nil, errors.New("is not a checkpoint")
	}
	return os.ReadFile(name)
}

// commit returns lines with their progress saved in c, and c in the named file.
func (c checkpoint) commit(lines pipeline.Stream[pipeline.Line], name string, dead *deadLetters) pipeline.Stream[pipeline.Line] {
	return lines.Commit(pipeline.Commits[pipeline.Line]{Save: func(_ context.Context, line pipeline.Line) error {
		c.Line = line.Number
		if err := dead.sync(); err != nil { // The letters up to that line must be on disk first.
			return err
		}
		return c.write(name)
	}})
}

// write replaces the named file in one step, so that a crash leaves the old checkpoint or the new one.
func (c checkpoint) write(name string) error {
	file, err := os.CreateTemp(filepath.Dir(name), "."+filepath.Base(name)+"-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(json.NewEncoder(file).Encode(c), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), name)
}
