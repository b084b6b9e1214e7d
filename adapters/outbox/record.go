package outbox

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
	"math"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
)

// The records of format version 1, which docs/outbox.md describes. A change to
// any of them needs a new version.

const checksumSize = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// seal returns a copy of body with a checksum, since bbolt has none for its data.
func seal(body []byte) []byte {
	record := append(make([]byte, 0, len(body)+checksumSize), body...)
	return binary.BigEndian.AppendUint32(record, crc32.Checksum(body, castagnoli))
}

// unseal is the inverse of seal. It returns the body of a damaged record too.
func unseal(record []byte) (body []byte, intact bool) {
	n := len(record) - checksumSize
	if n < 0 {
		return record, false
	}
	return record[:n], binary.BigEndian.Uint32(record[n:]) == crc32.Checksum(record[:n], castagnoli)
}

func appendInts(b []byte, values ...int64) []byte {
	for _, v := range values {
		b = binary.AppendVarint(b, v)
	}
	return b
}

// readInts fills values from a sealed record, and returns the rest of its body.
func readInts(record []byte, values []int64) (rest []byte, ok bool) {
	rest, ok = unseal(record)
	for i := range values {
		v, n := binary.Varint(rest)
		if n <= 0 {
			return nil, false
		}
		values[i], rest = v, rest[n:]
	}
	return rest, ok
}

func idKey(id uint64) []byte { return binary.BigEndian.AppendUint64(nil, id) }

// idOf reads the number at the end of a key.
func idOf(key []byte) uint64 { return binary.BigEndian.Uint64(key[len(key)-8:]) }

// token stands for a key or a group's name in the file. It is short, never
// empty, and never the start of another. A short name stays readable, so that
// names which are close in order share a page.
func token(name string) string {
	const longest, hashed = 64, "\xff"
	if len(name) <= longest {
		return string(rune(len(name))) + name
	}
	sum := sha256.Sum256([]byte(name))
	return hashed + string(sum[:])
}

// progress is how far an item had come at one moment. Its times count from that
// moment, so that a clock which is set back cannot stretch them.
type progress struct {
	saved    time.Time // by the wall clock
	attempts int
	running  bool
	elapsed  time.Duration // since the first attempt began
	previous time.Duration
	wait     time.Duration
}

func (p progress) record() []byte {
	var running int64
	if p.running {
		running = 1
	}
	return seal(appendInts(make([]byte, 0, 64),
		p.saved.UnixNano(), int64(p.attempts), running, int64(p.elapsed), int64(p.previous), int64(p.wait)))
}

// readProgress gives that of a new item for a record that is missing or damaged.
func readProgress(record []byte) progress {
	var v [6]int64
	if _, ok := readInts(record, v[:]); !ok {
		return progress{}
	}
	duration := func(n int64) time.Duration { return time.Duration(max(n, 0)) }
	return progress{time.Unix(0, v[0]), count(v[1]), v[2] != 0, duration(v[3]), duration(v[4]), duration(v[5])}
}

// at returns the progress as it stands at a later moment.
func (p progress) at(now time.Time) progress {
	passed := max(now.Sub(p.saved), 0)
	p.saved, p.elapsed, p.wait = now, sum(p.elapsed, passed), max(p.wait-passed, 0)
	return p
}

// death is why an item gave up.
type death struct {
	time     time.Time
	attempts int
	outcome  hooks.Outcome
	reason   string
}

// record returns a dead letter, which holds the item's own record as it is.
func (d death) record(item []byte) []byte {
	outcome := d.outcome.String()
	b := appendInts(nil, d.time.UnixNano(), int64(d.attempts), int64(len(outcome)), int64(len(d.reason)))
	return seal(append(append(append(b, outcome...), d.reason...), item...))
}

// readDeath is the inverse of record. The item's own checksum says whether that
// is intact; if it cannot be found, all of the record stands for it.
func readDeath(record []byte) (d death, item []byte) {
	var v [4]int64
	rest, intact := readInts(record, v[:])
	size := int64(len(rest))
	item = record
	if rest != nil && v[2] >= 0 && v[3] >= 0 && v[2] <= size && v[3] <= size-v[2] {
		item = rest[v[2]+v[3]:]
		d = death{time: time.Unix(0, v[0]), attempts: count(v[1]), reason: string(rest[v[2]:][:v[3]])}
		if intact && d.outcome.UnmarshalText(rest[:v[2]]) == nil {
			return d, item
		}
	}
	return death{outcome: hooks.Declined, reason: "outbox: the dead letter is damaged"}, item
}

func count(n int64) int { return int(min(max(n, 0), math.MaxInt32)) }

// sum adds two durations that are not negative, and stops at the largest.
func sum(a, b time.Duration) time.Duration { return a + min(b, math.MaxInt64-a) }
