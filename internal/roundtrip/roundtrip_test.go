package roundtrip_test

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"net"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/internal/roundtrip"
)

type (
	inner  struct{ ID int }
	hidden struct {
		Name   string
		secret int
	}
	shadowed struct {
		inner
		ID int
	}
	reading struct {
		time.Time
		Sensor string
	}
	// node's marshaler follows a cycle for ever.
	node struct{ Next *node }
	// stamp keeps a time in an unexported field, and writes it in whole seconds.
	stamp struct{ at time.Time }
	// ring points at itself, and does so again when it is decoded.
	ring   struct{ self *ring }
	broken struct{}
	// message is shaped like a generated protocol buffer.
	message struct {
		state, sizeCache int
		Text             string
	}
)

func (n *node) MarshalJSON() ([]byte, error) { return json.Marshal([]*node{n.Next}) }
func (s stamp) MarshalText() ([]byte, error) { return []byte(s.at.Format(time.RFC3339)), nil }
func (s *stamp) UnmarshalText(text []byte) error {
	return s.at.UnmarshalText(text)
}
func (r *ring) UnmarshalJSON([]byte) error  { r.self = r; return nil }
func (broken) MarshalJSON() ([]byte, error) { panic("bug") }
func (*message) ProtoReflect()              {}

func check(c roundtrip.Codec, item any) error {
	pointer := reflect.New(reflect.TypeOf(item))
	pointer.Elem().Set(reflect.ValueOf(item))
	_, err := c.Encode(pointer.Interface())
	return err
}

func TestWhatJSONWouldAlterIsNamed(t *testing.T) {
	cycle, loop := new(node), map[string]any{}
	cycle.Next, loop["self"] = cycle, loop
	sameKey := reflect.New(reflect.StructOf([]reflect.StructField{
		{Name: "A", Type: reflect.TypeFor[int](), Tag: `json:"x"`}, {Name: "B", Type: reflect.TypeFor[int](), Tag: `json:"x"`},
	})).Elem()
	sameKey.Field(0).SetInt(1)
	for says, item := range map[string]any{
		"unsupported type: chan": make(chan int),
		"unsupported value: NaN": math.NaN(),
		"a cycle":                cycle,
		"it has a cycle":         loop,
		"panicked: bug":          []broken{{}},
		"cannot be read back":    struct{ Err error }{errors.New("down")},
		"item.Text would change; it may not be valid UTF-8":  struct{ Text string }{"caf\xe9"},
		"item has a key that would change":                   map[string]int{"\xff": 1},
		"item[1].secret is unexported":                       []hidden{{Name: "a"}, {secret: 1}},
		"item.inner.ID would change":                         shadowed{inner{1}, 2},
		"item.Sensor would change":                           reading{time.Now(), "a"},
		"item.at would change":                               stamp{time.Unix(5, 1)},
		"item.A would change":                                sameKey.Interface(),
		"item.P would not come back":                         struct{ P *[]int }{new([]int)},
		"item.self would no longer be nil":                   ring{},
		"item.f is unexported":                               struct{ f func() }{func() {}},
		"item.N would change":                                struct{ N json.Number }{},
		`item["n"] is of type int64, and would come back as`: map[string]any{"n": int64(9007199254740993)},
	} {
		require.ErrorContains(t, check(roundtrip.Codec{}, item), says)
	}
}

func TestWhatJSONKeepsPasses(t *testing.T) {
	type usual struct {
		inner
		When    time.Time
		Amount  *big.Int
		Hosts   map[netip.Addr]time.Duration
		Body    []byte
		Raw     json.RawMessage
		Tags    []string `json:",omitempty"`
		Extra   map[string]any
		Skipped func() `json:"-"`
		unset   int
	}
	self, now := new(ring), time.Now()
	self.self = self
	for _, item := range []any{
		usual{}, (*usual)(nil), "\ufffd", `\ufffd`, self, net.IP{1, 2, 3, 4}, big.NewRat(4, 2), big.NewFloat(1.5),
		stamp{now.Add(-time.Duration(now.Nanosecond()))}, map[time.Time]int{now: 1}, message{1, 2, "a"},
		usual{
			inner{1}, now, big.NewInt(7), map[netip.Addr]time.Duration{netip.IPv6Loopback(): 1}, []byte{0xff},
			json.RawMessage(`{"a": "<"}`), []string{}, map[string]any{"s": "é<\u2028", "n": 1.5, "l": []any{nil, true}}, func() {}, 0,
		},
	} {
		require.NoError(t, check(roundtrip.Codec{}, item), "%T", item)
	}
}

func TestAnotherCodecIsCheckedToo(t *testing.T) {
	c := roundtrip.Codec{
		Marshal: func(item any) ([]byte, error) {
			var data bytes.Buffer
			err := gob.NewEncoder(&data).Encode(item)
			return data.Bytes(), err
		},
		Unmarshal: func(data []byte, item any) error { return gob.NewDecoder(bytes.NewReader(data)).Decode(item) },
	}
	for _, item := range []any{"caf\xe9", math.NaN(), map[string]any{"n": int64(1 << 60)}} {
		require.NoError(t, check(c, item))
	}
	require.EqualError(t, check(c, hidden{"a", 1}), "its encoding would alter it: item.secret is unexported, and would be lost")
	require.ErrorContains(t, check(c, struct{ P *int }{new(0)}), "item.P would not come back")
}

func TestDescribeShowsAnyContent(t *testing.T) {
	loop := map[string]any{"b": []any{math.NaN(), nil, true, uint(1), 2i}, "a": &hidden{"caf\xe9", 7}}
	loop["self"] = loop
	require.Equal(t, `{"a": {Name: "caf\xe9", secret: 7}, "b": [NaN, nil, true, 1, (0+2i)], "self": ...}`, roundtrip.Describe(loop))
	require.Equal(t, `{Time: 1970-01-01T00:00:05Z, Sensor: "a"}`, roundtrip.Describe(reading{time.Unix(5, 0), "a"}))
	require.Equal(t, `{Body: "\xff", C: chan int}`, roundtrip.Describe(struct {
		Body     []byte
		C        chan int
		Password string `json:"-"`
	}{[]byte{0xff}, nil, "secret"}))

	var doubling any = strings.Repeat("x", 1<<20)
	for range 60 {
		doubling = []any{doubling, doubling}
	}
	require.Less(t, len(roundtrip.Describe(doubling)), 20<<20)
}

func BenchmarkEncode(b *testing.B) {
	type order struct {
		ID    int
		Name  string
		Lines []string
	}
	type timed struct {
		Order order
		At    time.Time
	}
	plain := order{7, "a name", []string{"one", "two"}}
	for name, item := range map[string]any{"plain": &plain, "with a time": &timed{plain, time.Now()}} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, err := (roundtrip.Codec{}).Encode(item); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
