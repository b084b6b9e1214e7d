package pipeline

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"unicode/utf8"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/guard"
	"github.com/retrypipe/retrypipe/internal/roundtrip"
)

// Failure is an item that did not get through the pipeline. It marshals to a JSON
// object with the keys "stage", "item", "error", "attempts" and "outcome", which
// [Replay] reads.
type Failure struct {
	Stage    string // the step where it ended
	Item     any    // the input of that step
	Err      error
	Attempts int
	Outcome  hooks.Outcome
	// Origins has the values of [Receive] or [ReadFile], or at the first [Stream.Ack] or
	// [Stream.Commit], that the item was made from, each once. They are not written as JSON.
	Origins []any

	fromInterface bool // the step's input is of an interface type, so a replay cannot know the type of Item
}

func newFailure[T any](step string, item T, err error, attempts int, outcome hooks.Outcome) Failure {
	return Failure{
		Stage: step, Item: item, Err: err, Attempts: attempts, Outcome: outcome,
		fromInterface: reflect.TypeFor[T]().Kind() == reflect.Interface,
	}
}

// failureLine is the JSON of a Failure.
type failureLine struct {
	Stage    string          `json:"stage"`
	Item     json.RawMessage `json:"item"`
	Exact    []byte          `json:"item_base64,omitempty"`
	Type     string          `json:"item_type,omitempty"`
	Text     string          `json:"item_text,omitempty"`
	Unfit    string          `json:"item_error,omitempty"`
	Error    string          `json:"error"`
	Attempts int             `json:"attempts"`
	Outcome  string          `json:"outcome"`
}

// MarshalJSON writes the error and the outcome as text. It never fails, and adds
// keys where "item" alone would not bring the item back as it was:
//
//   - "item_base64" has the bytes of a string that is not UTF-8, or of a json.RawMessage.
//   - "item_type" has the item's type, if the step's input is of an interface type.
//   - "item_error" says why JSON cannot hold the item, as with a NaN, an unexported
//     field or an int inside an any. "item_text" then shows its content, and
//     [Replay] reports the line.
//
// These do not count as changes: a field tagged `json:"-"` is left out, an empty slice
// or map may come back nil, a time keeps only its instant and offset, and a
// json.RawMessage inside an item keeps its meaning but not its spacing and escapes.
func (f Failure) MarshalJSON() ([]byte, error) {
	line := failureLine{Stage: f.Stage, Error: errorText(f.Err), Attempts: f.Attempts, Outcome: f.Outcome.String()}
	if f.Item != nil {
		line.setItem(f.Item)
	}
	if f.fromInterface {
		line.Type = fmt.Sprintf("%T", f.Item)
	}
	return roundtrip.MarshalJSON(line)
}

func (l *failureLine) setItem(item any) {
	pointer := reflect.New(reflect.TypeOf(item))
	pointer.Elem().Set(reflect.ValueOf(item))
	data, err := roundtrip.Codec{}.Encode(pointer.Interface())
	l.Item = data

	raw, isRaw := item.(json.RawMessage)
	switch text := pointer.Elem(); {
	case text.Kind() == reflect.String && !utf8.ValidString(text.String()):
		l.Exact = []byte(text.String())
	case isRaw && len(raw) > 0 && (err != nil || !isWrittenAsItIs(raw)):
		l.Exact = raw
	case err != nil:
		l.Text, l.Unfit = roundtrip.Describe(item), errorText(err)
	}
}

// isWrittenAsItIs reports whether a JSON encoder would neither compact raw nor escape any of it.
func isWrittenAsItIs(raw json.RawMessage) bool {
	written, _ := json.Marshal(raw)
	return bytes.Equal(written, raw)
}

// errorText is err.Error(), also for nil and for an Error method that panics.
func errorText(err error) (text string) {
	if err != nil && guard.Try(func() { text = err.Error() }) != nil {
		return fmt.Sprintf("an error of type %T", err)
	}
	return text
}
