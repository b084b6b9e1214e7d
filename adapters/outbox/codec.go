package outbox

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/retrypipe/retrypipe/internal/guard"
	"github.com/retrypipe/retrypipe/internal/roundtrip"
)

const (
	defaultMaxItemSize = 16 << 20
	maxItemSize        = 256 << 20
	defaultMaxBytes    = 64 << 20
)

// codec turns items into bytes and back. Its Marshal is nil for JSON.
type codec[T any] Options

func newCodec[T any](o Options) (codec[T], error) {
	switch {
	case o.MaxItemSize < 0 || o.MaxItemSize > maxItemSize:
		return codec[T]{}, fmt.Errorf("MaxItemSize is %d; it must be from 0 to %d", o.MaxItemSize, maxItemSize)
	case o.MaxBytes < 0:
		return codec[T]{}, fmt.Errorf("MaxBytes is %d; it must be 0 or more", o.MaxBytes)
	case (o.Marshal == nil) != (o.Unmarshal == nil):
		return codec[T]{}, errors.New("only one of Marshal and Unmarshal is set; set both or neither")
	case o.Unmarshal == nil:
		o.Unmarshal = json.Unmarshal
	}
	o.MaxItemSize = cmp.Or(o.MaxItemSize, defaultMaxItemSize)
	o.MaxBytes = cmp.Or(o.MaxBytes, defaultMaxBytes)
	return codec[T](o), nil
}

// encode refuses an item that is too large, or that would not come back unaltered.
func (c *codec[T]) encode(item *T) ([]byte, error) {
	data, err := roundtrip.Codec{Marshal: c.Marshal, Unmarshal: c.Unmarshal}.Encode(item)
	switch {
	case err != nil:
		return nil, err
	case len(data) > c.MaxItemSize:
		return nil, fmt.Errorf("it has %d bytes, and MaxItemSize is %d", len(data), c.MaxItemSize)
	}
	return data, nil
}

// decode reads an item from data, which it does not keep.
func (c *codec[T]) decode(data []byte, item *T) (err error) {
	if p := guard.Try(func() { err = c.Unmarshal(bytes.Clone(data), item) }); p != nil {
		return fmt.Errorf("panic: %v", p.Value)
	}
	return err
}
