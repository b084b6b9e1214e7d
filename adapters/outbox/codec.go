package outbox

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"

	"github.com/retrypipe/retrypipe/stage"
)

const (
	defaultMaxItemSize = 16 << 20
	maxItemSize        = 256 << 20
)

// codec turns items into bytes and back. Its Marshal is nil for checked JSON.
type codec[T any] Options

func newCodec[T any](o Options) (codec[T], error) {
	switch {
	case o.MaxItemSize < 0 || o.MaxItemSize > maxItemSize:
		return codec[T]{}, fmt.Errorf("MaxItemSize is %d; it must be from 0 to %d", o.MaxItemSize, maxItemSize)
	case (o.Marshal == nil) != (o.Unmarshal == nil):
		return codec[T]{}, errors.New("only one of Marshal and Unmarshal is set; set both or neither")
	case o.Unmarshal == nil:
		o.Unmarshal = json.Unmarshal
	}
	o.MaxItemSize = cmp.Or(o.MaxItemSize, defaultMaxItemSize)
	return codec[T](o), nil
}

func (c *codec[T]) encode(item *T) (data []byte, err error) {
	if c.Marshal != nil {
		data, err = c.Marshal(*item)
	} else {
		data, err = marshalJSON(item)
	}
	switch {
	case err != nil:
		return nil, err
	case len(data) > c.MaxItemSize:
		return nil, fmt.Errorf("it has %d bytes, and MaxItemSize is %d", len(data), c.MaxItemSize)
	case c.Marshal != nil:
		return data, nil
	}
	var back T
	if err := json.Unmarshal(data, &back); err != nil {
		return nil, fmt.Errorf("its JSON cannot be read back: %w", err)
	}
	if change := altered(reflect.ValueOf(item).Elem(), reflect.ValueOf(&back).Elem()); change != "" {
		return nil, fmt.Errorf("JSON would alter it: item%s", change)
	}
	return data, nil
}

// marshalJSON is json.Marshal without the escapes for HTML, which would change a
// json.RawMessage.
func marshalJSON(item any) ([]byte, error) {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(item)
	return bytes.TrimSuffix(data.Bytes(), []byte("\n")), err
}

// decode reads an item from its record, which it does not keep.
func (c *codec[T]) decode(record []byte, item *T) (err error) {
	data, intact := unseal(record)
	if !intact {
		return errors.New("its checksum is wrong")
	}
	defer catch(&err)
	return c.Unmarshal(bytes.Clone(data), item)
}

// catch, when deferred, turns a panic in the user's code into *err.
func catch(err *error) {
	if value := recover(); value != nil {
		*err = &stage.PanicError{Value: value, Stack: debug.Stack()}
	}
}
