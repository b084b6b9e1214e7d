package outbox

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
)

// altered compares a value with what came back from its JSON. It returns the path
// to the first difference and what that is, or "" if there is none. Nil and empty
// count as the same.
func altered(put, got reflect.Value) string {
	if marshalsItself(put.Type()) {
		return ""
	}
	switch put.Kind() {
	case reflect.Pointer, reflect.Interface:
		switch put, got = put.Elem(), got.Elem(); {
		case !put.IsValid() && !got.IsValid():
			return ""
		case !put.IsValid() || !got.IsValid():
			return " would not come back"
		case put.Type() != got.Type():
			return fmt.Sprintf(" is of type %v, and would come back as %v", put.Type(), got.Type())
		}
		return altered(put, got)
	case reflect.Struct:
		return alteredField(put, got)
	case reflect.Slice, reflect.Array, reflect.Map:
		if put.Len() != got.Len() {
			return " would change its length"
		}
		if put.Kind() == reflect.Map {
			return alteredEntry(put, got)
		}
		return alteredElement(put, got)
	}
	switch {
	case put.Kind() == reflect.String && put.String() != got.String():
		return " would change; it may not be valid UTF-8, for which []byte is the type"
	case put.Kind() == reflect.Func || put.Equal(got):
		return ""
	}
	return " would change"
}

func alteredField(put, got reflect.Value) string {
	for i := range put.NumField() {
		field := put.Type().Field(i)
		switch {
		case field.Tag.Get("json") == "-", put.Field(i).IsZero():
		case !field.IsExported() && !field.Anonymous:
			return "." + field.Name + " is unexported, and would be lost"
		default:
			if change := altered(put.Field(i), got.Field(i)); change != "" {
				return "." + field.Name + change
			}
		}
	}
	return ""
}

func alteredElement(put, got reflect.Value) string {
	if put.Type() == reflect.TypeFor[[]byte]() && bytes.Equal(put.Bytes(), got.Bytes()) {
		return ""
	}
	for i := range put.Len() {
		if change := altered(put.Index(i), got.Index(i)); change != "" {
			return fmt.Sprintf("[%d]%s", i, change)
		}
	}
	return ""
}

func alteredEntry(put, got reflect.Value) string {
	for key, value := range put.Seq2() {
		if back := got.MapIndex(key); back.IsValid() {
			if change := altered(value, back); change != "" {
				return fmt.Sprintf("[%#v]%s", key, change)
			}
		} else if !marshalsItself(key.Type()) {
			return " has a key that would change"
		}
	}
	return ""
}

func marshalsItself(t reflect.Type) bool {
	t = reflect.PointerTo(t)
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}
