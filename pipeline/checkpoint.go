package pipeline

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// checkpoint is the file of ReadFile, as JSON.
type checkpoint struct {
	Version int    `json:"retrypipe_checkpoint"`
	Line    int    `json:"line"` // each line up to this one is finished
	Sum     uint32 `json:"sum"`  // of those lines; see addToSum
}

const (
	checkpointVersion = 1
	maxCheckpointSize = 4 << 10
)

var (
	errNotCheckpoint = errors.New("it is another kind of file, or is damaged")
	castagnoli       = crc32.MakeTable(crc32.Castagnoli)
)

// addToSum adds a line that is not blank to a CRC-32C. It first adds the line's length
// to the sum, so that a line break which has moved changes it too.
func addToSum(sum uint32, text []byte) uint32 {
	return crc32.Update(sum+uint32(len(text)), castagnoli, text)
}

// readCheckpoint returns the start of the input if the file is missing or empty.
func readCheckpoint(name string, input os.FileInfo) (c checkpoint, err error) {
	switch info, err := os.Stat(name); {
	case errors.Is(err, fs.ErrNotExist):
		return c, nil
	case err != nil:
		return c, err
	case !info.Mode().IsRegular() || info.Size() > maxCheckpointSize || os.SameFile(info, input):
		return c, errNotCheckpoint
	}
	file, err := os.OpenFile(name, os.O_RDWR, 0) // A rename would replace a file that is read-only.
	if err != nil {
		return c, err
	}
	defer file.Close()
	text, err := io.ReadAll(file)
	if err != nil || len(text) == 0 {
		return c, err
	}
	c.Line = -1
	switch err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\uFEFF")), &c); {
	case c.Version > checkpointVersion:
		return c, fmt.Errorf("it has version %d, and this program reads version %d", c.Version, checkpointVersion)
	case err != nil || c.Version != checkpointVersion || c.Line < 0:
		return c, errNotCheckpoint
	}
	return c, nil
}

// writeCheckpoint replaces the file in one step, so that a crash leaves the old checkpoint or the new one.
func writeCheckpoint(name string, line int, sum uint32) error {
	target, _ := filepath.EvalSymlinks(name) // It fails for a new file.
	name = cmp.Or(target, name)
	file, err := os.CreateTemp(filepath.Dir(name), "."+filepath.Base(name)+"-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(json.NewEncoder(file).Encode(checkpoint{checkpointVersion, line, sum}), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), name)
}
