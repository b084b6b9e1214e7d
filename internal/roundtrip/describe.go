package roundtrip

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
)

// maxDescription is the length at which a description is cut short.
const maxDescription = 16 << 20

// Describe returns the content of a value that cannot be encoded, for a person to
// read. Unlike fmt, it follows pointers, ends at a cycle and calls no method of the
// value. It leaves out fields that are tagged `json:"-"`.
func Describe(item any) string {
	d := description{path: map[pair]bool{}}
	d.write(reflect.ValueOf(item))
	return d.String()
}

type description struct {
	strings.Builder
	path map[pair]bool // the pointers, slices and maps around the value that is being written
}

func (d *description) write(v reflect.Value) {
	if kind := v.Kind(); kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map {
		here := pair{put: v.Pointer(), of: v.Type()}
		if d.path[here] || len(d.path) > maxDepth {
			d.WriteString("...")
			return
		}
		d.path[here] = true
		defer delete(d.path, here)
	}
	switch kind := v.Kind(); {
	case kind == reflect.Invalid:
		d.WriteString("nil")
	case kind == reflect.Pointer || kind == reflect.Interface:
		d.write(v.Elem())
	case kind == reflect.Struct && v.Type().ConvertibleTo(timeType):
		d.WriteString(instant(v).Format(time.RFC3339Nano))
	case kind == reflect.Struct:
		fields := fieldsOf(v.Type())
		d.list("{", "}", len(fields), func(i int) {
			d.WriteString(fields[i].name + ": ")
			d.write(v.Field(fields[i].index))
		})
	case isBytes(v):
		fmt.Fprintf(d, "%q", v.Bytes())
	case kind == reflect.Slice || kind == reflect.Array:
		d.list("[", "]", v.Len(), func(i int) { d.write(v.Index(i)) })
	case kind == reflect.Map:
		d.writeMap(v)
	default:
		d.WriteString(scalar(v))
	}
}

func (d *description) writeMap(v reflect.Value) {
	var entries [][2]reflect.Value
	for key, value := range v.Seq2() {
		entries = append(entries, [2]reflect.Value{key, value})
	}
	slices.SortFunc(entries, func(a, b [2]reflect.Value) int { return strings.Compare(scalar(a[0]), scalar(b[0])) })
	d.list("{", "}", len(entries), func(i int) {
		d.write(entries[i][0])
		d.WriteString(": ")
		d.write(entries[i][1])
	})
}

func (d *description) list(opening, closing string, n int, writeElement func(int)) {
	d.WriteString(opening)
	for i := range n {
		if i > 0 {
			d.WriteString(", ")
		}
		if d.Len() > maxDescription {
			d.WriteString("...")
			break
		}
		writeElement(i)
	}
	d.WriteString(closing)
}

// scalar returns a string, a number or a truth value as text, and of anything else its type.
func scalar(v reflect.Value) string {
	switch {
	case v.Kind() == reflect.String:
		return fmt.Sprintf("%q", v.String())
	case v.Kind() == reflect.Bool:
		return fmt.Sprint(v.Bool())
	case v.CanInt():
		return fmt.Sprint(v.Int())
	case v.CanUint():
		return fmt.Sprint(v.Uint())
	case v.CanFloat():
		return fmt.Sprint(v.Float())
	case v.CanComplex():
		return fmt.Sprint(v.Complex())
	}
	return v.Type().String()
}
