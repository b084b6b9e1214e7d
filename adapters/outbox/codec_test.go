package outbox_test

import (
	"context"
	"encoding/json"
	"math"
	"math/big"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/stage"
)

// putOne puts an item in a new outbox of its type.
func putOne[T any](item T) func(*testing.T) error {
	return func(t *testing.T) error { return open[T](t, tempPath(t), outbox.Options{}).Put(t.Context(), item) }
}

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
	node    struct{ Next *node }
	stamped struct {
		time.Time // It lends its MarshalJSON to the struct.
		Sensor    string
	}
)

func TestPutRefusesWhatJSONCannotKeep(t *testing.T) {
	cycle := new(node)
	cycle.Next = cycle
	for says, put := range map[string]func(*testing.T) error{
		"unsupported type: chan": putOne(make(chan int)),
		"unsupported value: NaN": putOne(math.NaN()),
		"cycle":                  putOne(cycle),
		"item would change; it may not be valid UTF-8":       putOne("caf\xe9"),
		"item has a key that would change":                   putOne(map[string]int{"\xff": 1}),
		"item[1].secret is unexported":                       putOne([]hidden{{Name: "a"}, {secret: 1}}),
		"item.inner.ID would change":                         putOne(shadowed{inner{1}, 2}),
		`item["n"] is of type int64, and would come back as`: putOne(map[string]any{"n": int64(1 << 60)}),
		"item.Sensor would change":                           putOne(stamped{time.Now(), "attic"}),
		"cannot be read back":                                putOne(struct{ Err error }{errDown}),
	} {
		t.Run(says, func(t *testing.T) {
			err := put(t)
			require.ErrorIs(t, err, outbox.ErrBadItem)
			require.ErrorContains(t, err, says)
		})
	}
}

func TestPutTakesWhatJSONKeeps(t *testing.T) {
	type usual struct {
		inner
		When    time.Time
		Amount  *big.Int
		Hosts   map[netip.Addr]time.Duration
		Body    []byte
		Sum     [2]byte
		Raw     json.RawMessage
		Tags    []string `json:",omitempty"`
		Extra   map[string]any
		Skipped func() `json:"-"`
		unset   int
	}
	require.NoError(t, putOne(usual{
		inner{1}, time.Now(), big.NewInt(7), map[netip.Addr]time.Duration{netip.IPv6Loopback(): 1}, []byte{0xff}, [2]byte{1, 2},
		json.RawMessage(`{"a": 1}`), []string{}, map[string]any{"s": "é<\u2028", "n": 1.5, "l": []any{nil, true}}, func() {}, 0,
	})(t))
	require.NoError(t, putOne(usual{})(t))
	require.NoError(t, putOne[*usual](nil)(t))
	require.NoError(t, putOne[any](nil)(t))
}

func TestOneBadItemKeepsAllOfItsPutOut(t *testing.T) {
	box := open[string](t, tempPath(t), outbox.Options{MaxItemSize: 10})
	err := box.Put(t.Context(), "fits", "does not fit")
	require.ErrorIs(t, err, outbox.ErrBadItem)
	require.ErrorContains(t, err, "items[1]: it has 14 bytes, and MaxItemSize is 10")

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, box.Put(ended, "fits"), context.Canceled)
	require.NoError(t, box.Put(t.Context()))
	require.NoError(t, box.Put(t.Context(), "12345678"))
	require.Equal(t, outbox.Stats{Pending: 1}, statsOf(t, box))
}

func TestAnotherCodecStoresAnyBytesAndMayKeepThem(t *testing.T) {
	box := open[[]byte](t, tempPath(t), outbox.Options{
		Marshal:   func(item any) ([]byte, error) { return item.([]byte), nil },
		Unmarshal: func(data []byte, item any) error { *item.(*[]byte) = data; return nil },
	})
	want := [][]byte{{}, {0xff, 0}, []byte(strings.Repeat("x", 1<<20))}
	require.NoError(t, box.Put(t.Context(), want...))
	require.ErrorContains(t, box.Put(t.Context(), make([]byte, 16<<20+1)), "MaxItemSize is 16777216")
	var got [][]byte
	drain(t, box, func(_ context.Context, item []byte) error { got = append(got, item); return nil }, stage.Config[[]byte]{})
	require.NoError(t, box.Close())
	require.Equal(t, want, got)
}

func TestOpenRefusesBadOptionsByName(t *testing.T) {
	for says, options := range map[string]outbox.Options{
		"MaxItemSize is -1":                 {MaxItemSize: -1},
		"only one of Marshal and Unmarshal": {Marshal: json.Marshal},
	} {
		path := tempPath(t)
		_, err := outbox.Open[string](path, options)
		require.ErrorContains(t, err, says)
		require.NoFileExists(t, path)
	}
}
