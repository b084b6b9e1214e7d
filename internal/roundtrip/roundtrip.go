// Package roundtrip encodes a value, and checks that it would come back unaltered.
//
// These differences do not count: nil and empty slices or maps, the zone and the
// monotonic reading of a time, the spacing of a json.RawMessage, fields tagged
// `json:"-"`, and whatever a type that marshals itself calls equal in its own Equal
// or Cmp method.
package roundtrip

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/retrypipe/retrypipe/internal/guard"
)

// Codec is an encoding. The zero Codec is JSON; otherwise both functions are set.
type Codec struct {
	Marshal   func(item any) ([]byte, error)    // gets the item
	Unmarshal func(data []byte, item any) error // gets a pointer to a new item
}

// Encode returns the encoding of the value that item points to. The error says why
// that value would not come back from it unaltered; if the value could be encoded
// at all, the data is returned too. A panic in a marshaler is an error.
func (c Codec) Encode(item any) (data []byte, err error) {
	original := reflect.ValueOf(item).Elem()
	guard.Run(func() {
		if data, err = c.marshal(original); err == nil {
			err = c.check(original, data)
		}
	}, func(p *guard.Panic) { err = fmt.Errorf("encoding or decoding it panicked: %v", p.Value) })
	return data, err
}

func (c Codec) marshal(original reflect.Value) (data []byte, err error) {
	switch {
	case !isPlain(original.Type()) && tooDeep(original, maxDepth):
		// A marshaler that follows a cycle overflows the stack, which ends the process.
		return nil, errors.New("it has a cycle, or is nested too deeply")
	case c.Marshal != nil:
		data, err = c.Marshal(original.Interface())
	default:
		data, err = MarshalJSON(original.Addr().Interface())
	}
	if err != nil {
		return nil, err
	}
	return data, nil
}

// check returns why data would not bring the original back.
func (c Codec) check(original reflect.Value, data []byte) error {
	encoding, unmarshal := "its encoding", c.Unmarshal
	if c.Marshal == nil {
		if isPlain(original.Type()) && !bytes.Contains(data, replacedByte) {
			return nil
		}
		encoding, unmarshal = "JSON", json.Unmarshal
	}
	decoded := reflect.New(original.Type())
	if err := unmarshal(bytes.Clone(data), decoded.Interface()); err != nil {
		return fmt.Errorf("it cannot be read back from %s: %w", encoding, err)
	}
	if change := new(comparison).difference(original, decoded.Elem()); change != "" {
		return fmt.Errorf("%s would alter it: item%s", encoding, change)
	}
	return nil
}

// replacedByte is what encoding/json writes for a byte that is not UTF-8.
var replacedByte = []byte(`\ufffd`)

// MarshalJSON is json.Marshal without the escapes for HTML, which would change a
// json.RawMessage. It checks nothing.
func MarshalJSON(item any) ([]byte, error) {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(item)
	return bytes.TrimSuffix(data.Bytes(), []byte("\n")), err
}

// maxDepth leaves room below the 10,000 levels that encoding/json reads.
const maxDepth = 9000

// tooDeep reports whether the exported part of v has more than the given levels.
func tooDeep(v reflect.Value, levels int) bool {
	if levels < 0 {
		return true
	}
	switch v.Kind() {
	case reflect.Interface:
		return tooDeep(v.Elem(), levels)
	case reflect.Pointer:
		if v.Elem().Kind() != reflect.Struct {
			levels-- // A struct counts its own level.
		}
		return tooDeep(v.Elem(), levels)
	case reflect.Struct:
		for _, f := range fieldsOf(v.Type()) {
			if f.visible && tooDeep(v.Field(f.index), levels-1) {
				return true
			}
		}
	case reflect.Slice, reflect.Array, reflect.Map:
		if isPlain(v.Type().Elem()) {
			return false
		}
		for _, element := range v.Seq2() {
			if tooDeep(element, levels-1) {
				return true
			}
		}
	}
	return false
}
