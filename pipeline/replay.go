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

	"github.com/retrypipe/retrypipe/hooks"
)

// maxReplayLine bounds the memory that a file with no line breaks can take.
const maxReplayLine = 256 << 20

// Replay returns the items of one step, from [Failure]s that were written to r as
// JSON Lines. The items must survive a JSON round trip, so keep a raw line as a string.
// A byte order mark, CRLF and blank lines are fine.
//
// A line that is not JSON, such as one that a crash cut short, is itself a failure,
// of the step "replay-1"; with DeadLetters the lines after it still go through. The
// pipeline stops if r has failures but none from that step, if an item does not
// decode, and at a line over 256 MiB. A stop cannot interrupt a read that blocks.
func Replay[T any](r io.Reader, stage string) Stream[T] {
	return Stream[T]{func(run *run, sc scope) flow[T] {
		name := run.register("replay", "")
		return Generate(func(_ context.Context, yield func(T) bool) error {
			return replay(r, stage, func() bool { return wanted(run, sc) }, yield, func(line string, err error) {
				run.fail(sc, Failure{name, line, err, 1, hooks.Declined})
			})
		}).plan(run, sc)
	}}
}

func replay[T any](r io.Reader, stage string, goOn func() bool, yield func(T) bool, reject func(line string, err error)) error {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxReplayLine)
	steps := map[string]bool{}
	number := 1
	at := func(err error) error { return fmt.Errorf("replay: line %d: %w", number, err) }
	for ; lines.Scan(); number++ {
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\uFEFF")))
		if len(line) == 0 {
			continue
		}
		step, item, err := parseFailure[T](line, stage)
		switch {
		case errors.Is(err, errNotJSON):
			reject(string(line), at(errors.Join(err, lines.Err())))
		case err != nil:
			return at(err)
		default:
			if steps[step] = true; step == stage {
				yield(item)
			}
		}
		if !goOn() {
			return nil
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return at(fmt.Errorf("it is over the limit of %d MiB", maxReplayLine>>20))
	case err != nil:
		return at(err)
	case len(steps) > 0 && !steps[stage]:
		return fmt.Errorf("replay: no failure is from the step %q; they are from %q", stage, slices.Sorted(maps.Keys(steps)))
	}
	return nil
}

var errNotJSON = errors.New("not JSON")

// parseFailure returns the step of a line, and its item if that is the wanted step.
func parseFailure[T any](line []byte, wanted string) (step string, item T, err error) {
	var f struct {
		Stage string
		Item  json.RawMessage
		Exact []byte `json:"item_base64"`
	}
	err = json.Unmarshal(line, &f)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return "", item, fmt.Errorf("%w: %w", errNotJSON, syntax)
	}
	switch text, isString := any(&item).(*string); {
	case err != nil || f.Stage == "" || f.Item == nil:
		return "", item, errors.New(`not a failure: it needs a "stage" and an "item"`)
	case f.Stage != wanted:
	case isString && f.Exact != nil:
		*text = string(f.Exact)
	default:
		if err := json.Unmarshal(f.Item, &item); err != nil {
			return "", item, fmt.Errorf("its item does not decode: %w", err)
		}
	}
	return f.Stage, item, nil
}
