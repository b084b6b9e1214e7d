package roundtrip

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"time"
)

// comparison compares a value with what came back from its encoding.
type comparison struct {
	followed int           // pointers, slices and maps so far
	seen     map[pair]bool // kept only for large values, to end a cycle in unexported fields
}

// pair is two pointers, slices or maps that are compared.
type pair struct {
	put, got uintptr
	length   int
	of       reflect.Type
}

const changes = " would change"

var timeType = reflect.TypeFor[time.Time]()

// difference returns the path to the first difference and what that is, or "".
func (c *comparison) difference(put, got reflect.Value) string {
	switch t := put.Type(); {
	case t.Kind() == reflect.Struct && t.ConvertibleTo(timeType):
		return changedUnless(instant(put).Equal(instant(got)))
	case t == reflect.TypeFor[json.RawMessage]():
		return changedUnless(bytes.Equal(compact(put.Bytes()), compact(got.Bytes())))
	}
	change := c.differenceByKind(put, got)
	if change != "" && callsItselfEqual(put, got) {
		return ""
	}
	return change
}

func changedUnless(same bool) string {
	if same {
		return ""
	}
	return changes
}

func (c *comparison) differenceByKind(put, got reflect.Value) string {
	switch put.Kind() {
	case reflect.Pointer, reflect.Interface:
		return c.differentTarget(put, got)
	case reflect.Struct:
		return c.differentField(put, got)
	case reflect.Slice, reflect.Array, reflect.Map:
		switch {
		case put.Len() != got.Len():
			return " would change its length"
		case put.Len() == 0 || c.repeats(put, got):
			return ""
		case put.Kind() == reflect.Map:
			return c.differentEntry(put, got)
		}
		return c.differentElement(put, got)
	case reflect.String:
		if put.String() != got.String() {
			return changes + "; it may not be valid UTF-8, for which []byte is the type"
		}
		return ""
	case reflect.Float32, reflect.Float64:
		return changedUnless(put.Float() == got.Float() || math.IsNaN(put.Float()) && math.IsNaN(got.Float()))
	case reflect.Func:
		return changedUnless(put.IsNil() == got.IsNil())
	}
	return changedUnless(put.Equal(got))
}

// repeats reports whether the two are being compared already, or have been.
func (c *comparison) repeats(put, got reflect.Value) bool {
	const small = 1000
	c.followed++
	if c.followed < small || put.Kind() == reflect.Array || put.Kind() == reflect.Interface {
		return false
	}
	p := pair{put: put.Pointer(), got: got.Pointer(), of: put.Type()}
	if put.Kind() == reflect.Slice {
		p.length = put.Len()
	}
	if c.seen == nil {
		c.seen = map[pair]bool{}
	}
	repeated := c.seen[p]
	c.seen[p] = true
	return repeated
}

func (c *comparison) differentTarget(put, got reflect.Value) string {
	switch {
	case put.IsNil() && got.IsNil():
		return ""
	case put.IsNil():
		return " would no longer be nil"
	case got.IsNil():
		return " would not come back"
	case put.Elem().Type() != got.Elem().Type():
		return fmt.Sprintf(" is of type %v, and would come back as %v", put.Elem().Type(), got.Elem().Type())
	case c.repeats(put, got):
		return ""
	}
	return c.difference(put.Elem(), got.Elem())
}

func (c *comparison) differentField(put, got reflect.Value) string {
	for _, f := range fieldsOf(put.Type()) {
		switch change := c.difference(put.Field(f.index), got.Field(f.index)); {
		case change == "":
		case !f.visible && got.Field(f.index).IsZero():
			return "." + f.name + " is unexported, and would be lost"
		default:
			return "." + f.name + change
		}
	}
	return ""
}

func (c *comparison) differentElement(put, got reflect.Value) string {
	if isBytes(put) && bytes.Equal(put.Bytes(), got.Bytes()) {
		return ""
	}
	for i := range put.Len() {
		if change := c.difference(put.Index(i), got.Index(i)); change != "" {
			return fmt.Sprintf("[%d]%s", i, change)
		}
	}
	return ""
}

func isBytes(v reflect.Value) bool {
	return v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8
}

func (c *comparison) differentEntry(put, got reflect.Value) string {
	var byText map[string]reflect.Value // for keys that can be equal without being identical, such as times
	for key, value := range put.Seq2() {
		back := got.MapIndex(key)
		if !back.IsValid() {
			if byText == nil {
				byText = keysByText(got)
			}
			similar, found := byText[textOf(key)]
			if !found || c.difference(key, similar) != "" {
				return " has a key that would change"
			}
			back = got.MapIndex(similar)
		}
		if change := c.difference(value, back); change != "" {
			return fmt.Sprintf("[%#v]%s", key, change)
		}
	}
	return ""
}

func keysByText(m reflect.Value) map[string]reflect.Value {
	keys := map[string]reflect.Value{}
	for key := range m.Seq() {
		keys[textOf(key)] = key
	}
	return keys
}

// textOf returns what v's MarshalText does, or "".
func textOf(v reflect.Value) string {
	if !v.CanInterface() {
		return ""
	}
	marshaler, ok := reflect.TypeAssert[encoding.TextMarshaler](v)
	if !ok {
		return ""
	}
	text, _ := marshaler.MarshalText()
	return string(text)
}

// callsItselfEqual asks the Equal or Cmp method of a type that marshals itself,
// since such a type may have several forms of one value. The method must take the
// type itself, which one that is promoted from an embedded field does not.
func callsItselfEqual(put, got reflect.Value) bool {
	if !put.CanInterface() || !marshalsItself(put.Type()) {
		return false
	}
	receiver, other := pointerToCopy(put), pointerToCopy(got)
	for name, yes := range map[string]any{"Equal": true, "Cmp": 0} {
		method := receiver.MethodByName(name)
		for _, argument := range []reflect.Value{other, other.Elem()} {
			wanted := reflect.FuncOf([]reflect.Type{argument.Type()}, []reflect.Type{reflect.TypeOf(yes)}, false)
			if method.IsValid() && method.Type() == wanted && method.Call([]reflect.Value{argument})[0].Interface() == yes {
				return true
			}
		}
	}
	return false
}

func pointerToCopy(v reflect.Value) reflect.Value {
	pointer := reflect.New(v.Type())
	pointer.Elem().Set(v)
	return pointer
}

// instant returns a time.Time in UTC, with no monotonic reading. It reads the
// fields, since reflect calls no method of a value in an unexported field.
func instant(v reflect.Value) time.Time {
	const hasMonotonic, nanosecondBits = 1 << 63, 30
	wall, seconds, sinceYear := v.Field(0).Uint(), v.Field(1).Int(), 1
	if wall&hasMonotonic != 0 {
		seconds, sinceYear = int64(wall&^hasMonotonic>>nanosecondBits), 1885
	}
	epoch := time.Date(sinceYear, time.January, 1, 0, 0, 0, 0, time.UTC).Unix()
	return time.Unix(epoch+seconds, int64(wall&(1<<nanosecondBits-1))).UTC()
}

// compact returns raw as JSON writes it.
func compact(raw []byte) []byte {
	if len(raw) == 0 {
		return []byte("null")
	}
	var out bytes.Buffer
	if json.Compact(&out, raw) != nil {
		return raw
	}
	return out.Bytes()
}
