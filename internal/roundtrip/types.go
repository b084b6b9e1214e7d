package roundtrip

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// perType remembers the answers of compute.
func perType[Answer any](compute func(reflect.Type) Answer) func(reflect.Type) Answer {
	var answers sync.Map
	return func(t reflect.Type) Answer {
		answer, known := answers.Load(t)
		if !known {
			answer, _ = answers.LoadOrStore(t, compute(t))
		}
		return answer.(Answer)
	}
}

// field is a field of a struct that has to come back.
type field struct {
	index   int
	name    string
	visible bool // to encoders: it is exported or embedded
}

var fieldsOf = perType(func(t reflect.Type) (fields []field) {
	_, isProto := reflect.PointerTo(t).MethodByName("ProtoReflect")
	for i := range t.NumField() {
		f := t.Field(i)
		// A protocol buffer fills these two caches when it is used.
		isCache := isProto && (f.Name == "state" || f.Name == "sizeCache")
		if f.Tag.Get("json") != "-" && f.Name != "_" && !isCache {
			fields = append(fields, field{i, f.Name, f.IsExported() || f.Anonymous})
		}
	}
	return fields
})

var codingInterfaces = []reflect.Type{
	reflect.TypeFor[json.Marshaler](), reflect.TypeFor[json.Unmarshaler](),
	reflect.TypeFor[encoding.TextMarshaler](), reflect.TypeFor[encoding.TextUnmarshaler](),
	reflect.TypeFor[encoding.BinaryMarshaler](),
}

// marshalsItself reports whether a type has a method that encodes or decodes it.
var marshalsItself = perType(func(t reflect.Type) bool {
	return slices.ContainsFunc(codingInterfaces, reflect.PointerTo(t).Implements)
})

// isPlain reports whether every value of a type that JSON can write comes back from
// it, unless a string is not UTF-8. Such a value need not be decoded to be checked.
// When in doubt, the answer is no.
var isPlain = perType(func(t reflect.Type) bool { return plainWithin(t, nil) })

func plainWithin(t reflect.Type, outer []reflect.Type) bool {
	if slices.Contains(outer, t) || marshalsItself(t) || t == reflect.TypeFor[json.Number]() {
		return false
	}
	outer = append(outer, t)
	switch t.Kind() {
	case reflect.Struct:
		return hasPlainFields(t, outer)
	case reflect.Slice, reflect.Array:
		return plainWithin(t.Elem(), outer)
	case reflect.Map:
		return plainWithin(t.Key(), outer) && plainWithin(t.Elem(), outer)
	case reflect.Pointer:
		// A pointer to nil is written as null, and comes back as no pointer.
		canBeNil := slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Map}, t.Elem().Kind())
		return !canBeNil && plainWithin(t.Elem(), outer)
	case reflect.Interface, reflect.Func, reflect.Chan, reflect.UnsafePointer:
		return false
	}
	return true
}

var plainTag = regexp.MustCompile(`^[\w.-]*(,omitempty)?$`)

func hasPlainFields(t reflect.Type, outer []reflect.Type) bool {
	keys := map[string]bool{} // JSON drops fields that share a key.
	for _, listed := range fieldsOf(t) {
		f := t.Field(listed.index)
		tag := f.Tag.Get("json")
		key := cmp.Or(strings.TrimSuffix(tag, ",omitempty"), f.Name)
		if !f.IsExported() || f.Anonymous || !plainTag.MatchString(tag) || keys[key] || !plainWithin(f.Type, outer) {
			return false
		}
		keys[key] = true
	}
	return true
}
