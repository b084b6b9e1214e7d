package filestore

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
)

// FuzzRecords reads any bytes as each kind of record, both as they are and with
// a right checksum.
func FuzzRecords(f *testing.F) {
	when := time.Unix(1_700_000_000, 0)
	for _, record := range [][]byte{
		seal(nil),
		seal([]byte(`{"a":[1,"x"]}`)),
		progress{when, 3, true, time.Hour, time.Second, time.Minute, 1, time.Second, slot{5, 6}, "down", true, true, 2, 3}.record(),
		progress{saved: when, attempts: math.MaxInt32, elapsed: math.MaxInt64, previous: -1, wait: math.MaxInt64}.record(),
		failure{when, 4, hooks.Exhausted, "down"}.record(seal([]byte(`"item"`))),
		seal(appendInts(nil, 0, 0, math.MaxInt64, math.MaxInt64)),
	} {
		f.Add(record, when.UnixNano())
		f.Add(record[:len(record)-checksumSize], int64(math.MinInt64))
	}

	f.Fuzz(func(t *testing.T, data []byte, now int64) {
		for _, record := range [][]byte{data, seal(data)} {
			p := readProgress(record)
			later := p.at(time.Unix(0, now))
			require.True(t, p.attempts >= 0 && p.previous >= 0 && later.elapsed >= p.elapsed && p.elapsed >= 0)
			require.True(t, 0 <= later.wait && later.wait <= p.wait)
			require.Equal(t, later, readProgress(later.record()))

			d, item := readDeadLetter(record)
			require.True(t, strings.HasSuffix(string(record), string(item)) || strings.HasSuffix(string(record[:len(record)-checksumSize]), string(item)))
			again, kept := readDeadLetter(d.record(item))
			require.Equal(t, string(item), string(kept))
			require.Equal(t, []any{d.attempts, d.outcome, d.reason}, []any{again.attempts, again.outcome, again.reason})
		}
		if len(data) > 0 {
			record := seal(data)
			record[uint64(now)%uint64(len(record))] ^= 1
			_, intact := unseal(record)
			require.False(t, intact)
		}
	})
}
