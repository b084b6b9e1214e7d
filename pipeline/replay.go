package pipeline

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/retrypipe/retrypipe/internal/lines"
	"github.com/retrypipe/retrypipe/internal/roundtrip"
)

// maxReplayLine is above maxLine, since JSON makes a text longer.
const maxReplayLine = 256 << 20

// Replay returns the items of one step, from [Failure]s that were written to r as
// JSON Lines. It reads a file as [Lines] does.
//
// Each item equals the one that failed. A line whose item would come back altered is
// itself a failure, of the step "replay-1", with the line as its item; see
// [Failure.MarshalJSON]. So is a line that is not JSON, such as one that a crash cut
// short, and a line over 256 MiB. With DeadLetters, the other lines still go through.
//
// The pipeline stops if r has failures but none from that step, and if an item does
// not decode as a T.
func Replay[T any](r io.Reader, stage string) Stream[T] {
	stage = string([]rune(stage)) // as JSON wrote it, should it not be UTF-8
	return lineSource(r, "replay", maxReplayLine, func(in *lines.Scanner, yield func(T) bool, reject func(string, error)) error {
		steps := map[string]bool{}
		for in.Scan() {
			step, item, err := parseFailure[T](in.Text, stage)
			steps[step] = true
			switch {
			case in.TooLong != nil:
				reject("", in.TooLong)
			case errors.Is(err, errNotJSON), errors.Is(err, errAltered):
				reject(string(bytes.TrimSpace(in.Text)), in.At(err))
			case err != nil:
				return in.At(err)
			case step == stage:
				yield(item)
			}
		}
		if delete(steps, ""); in.IsAtEnd && len(steps) > 0 && !steps[stage] {
			return fmt.Errorf("no failure is from the step %q; they are from %q", stage, slices.Sorted(maps.Keys(steps)))
		}
		return in.Err
	})
}

var (
	errNotJSON = errors.New("not JSON")
	errAltered = errors.New("its item would come back altered")
)

// parseFailure returns the step of a line, and its item if that is the wanted step.
func parseFailure[T any](text []byte, wanted string) (step string, item T, err error) {
	var line failureLine
	err = json.Unmarshal(text, &line) // A key of another type, such as "attempts", does not matter.
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return "", item, fmt.Errorf("%w: %w", errNotJSON, syntax)
	}
	if line.Stage == "" || line.Item == nil {
		return "", item, errors.New(`not a failure: it needs a "stage" and an "item"`)
	}
	if line.Stage == wanted {
		err = line.decodeItem(&item)
		return line.Stage, item, err
	}
	return line.Stage, item, nil
}

// decodeItem sets what item points to.
func (l *failureLine) decodeItem(item any) error {
	target := reflect.ValueOf(item).Elem()
	switch raw, isRaw := item.(*json.RawMessage); {
	case l.Unfit != "":
		return fmt.Errorf("%w: %s", errAltered, l.Unfit)
	case l.Exact == nil:
		if err := l.unmarshalItem(l.Item, item); err != nil {
			return err
		}
	case isRaw:
		*raw = l.Exact
	case utf8.Valid(l.Exact): // It was a json.RawMessage.
		if err := l.unmarshalItem(l.Exact, item); err != nil {
			return err
		}
	case target.Kind() == reflect.String:
		target.SetString(string(l.Exact))
	default:
		return fmt.Errorf("%w: it is text that a %v cannot hold exactly", errAltered, target.Type())
	}
	if l.Type == "" || target.Kind() != reflect.Interface {
		return nil
	}
	if got := fmt.Sprintf("%T", target.Interface()); got != l.Type {
		return fmt.Errorf("%w: it is of type %s, not %s", errAltered, l.Type, got)
	}
	return nil
}

func (l *failureLine) unmarshalItem(data []byte, item any) error {
	err := json.Unmarshal(data, item)
	switch {
	case err != nil && l.Type != "":
		return fmt.Errorf("%w: it is of type %s: %w", errAltered, l.Type, err)
	case err != nil:
		return fmt.Errorf("its item does not decode: %w", err)
	}
	// The writer of the line may not have checked it, or not for this type.
	if large := largeIntegers(data); len(large) > 0 {
		again, _ := roundtrip.MarshalJSON(item)
		kept := largeIntegers(again)
		for number, asFloat := range large {
			if kept[number] == "" && bytes.Contains(again, []byte(asFloat)) {
				return fmt.Errorf("%w: %s would become %s", errAltered, number, asFloat)
			}
		}
	}
	return nil
}

// largeIntegers finds the integers in JSON that a float64 does not hold, and maps
// each to how JSON writes its float64.
func largeIntegers(data []byte) map[string]string {
	const safeDigits = 15
	found := map[string]string{}
	for digits := range bytes.FieldsFuncSeq(data, func(r rune) bool { return (r < '0' || r > '9') && r != '.' }) {
		if len(digits) <= safeDigits || bytes.Contains(digits, []byte(".")) {
			continue
		}
		float, _ := strconv.ParseFloat(string(digits), 64)
		if written, _ := json.Marshal(float); !bytes.Equal(written, digits) {
			found[string(digits)] = string(written)
		}
	}
	return found
}
