package pipeline

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
)

// maxReplayLine bounds the memory that a file with no line breaks can take.
const maxReplayLine = 256 << 20

// Replay returns the items of one step, from [Failure]s that were written to r as
// JSON Lines. The items must survive a JSON round trip: keep a raw line as a
// string, or as a []byte if it may not be UTF-8.
//
// It fails if r has failures but none from that step, and at a line that is not a
// failure or is over 256 MiB. A byte order mark, CRLF and blank lines are fine. A
// stop cannot interrupt a read that blocks.
func Replay[T any](r io.Reader, stage string) Stream[T] {
	return Generate(func(ctx context.Context, yield func(T) bool) error {
		lines := bufio.NewScanner(r)
		lines.Buffer(nil, maxReplayLine)
		steps := map[string]bool{}
		number := 1
		for ; lines.Scan(); number++ {
			line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\uFEFF")))
			if len(line) == 0 {
				continue
			}
			step, item, err := parseFailure[T](line, stage)
			if err != nil {
				return fmt.Errorf("replay: line %d: %w", number, errors.Join(lines.Err(), err))
			}
			if steps[step] = true; (step == stage && !yield(item)) || ctx.Err() != nil {
				return nil
			}
		}
		switch err := lines.Err(); {
		case errors.Is(err, bufio.ErrTooLong):
			return fmt.Errorf("replay: line %d is over the limit of %d MiB", number, maxReplayLine>>20)
		case err != nil:
			return fmt.Errorf("replay: line %d: %w", number, err)
		case len(steps) > 0 && !steps[stage]:
			return fmt.Errorf("replay: no failure is from the step %q; they are from %q", stage, slices.Sorted(maps.Keys(steps)))
		}
		return nil
	})
}

// parseFailure returns the step of a line, and its item if that is the wanted step.
func parseFailure[T any](line []byte, wanted string) (step string, item T, err error) {
	var f struct {
		Stage string
		Item  json.RawMessage
	}
	if err := json.Unmarshal(line, &f); err != nil {
		return "", item, fmt.Errorf("not a failure in JSON: %w", err)
	}
	if f.Stage == "" || f.Item == nil {
		return "", item, errors.New(`not a failure: it needs a "stage" and an "item"`)
	}
	if f.Stage == wanted {
		if err := json.Unmarshal(f.Item, &item); err != nil {
			return "", item, fmt.Errorf("its item does not decode: %w", err)
		}
	}
	return f.Stage, item, nil
}
