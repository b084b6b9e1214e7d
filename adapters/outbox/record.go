package outbox

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
	"math"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/instant"
)

// The records of the file, which docs/outbox.md describes. A change to any of them
// needs a new version.

const (
	checksumSize = 4
	idSize       = 8
)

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
	body, intact := unseal(record)
	rest, ok = cutInts(body, values)
	return rest, ok && intact
}

// cutInts fills values from the start of data, and returns the rest of it.
func cutInts(data []byte, values []int64) (rest []byte, ok bool) {
	for i := range values {
		v, n := binary.Varint(data)
		if n <= 0 {
			return nil, false
		}
		values[i], data = v, data[n:]
	}
	return data, true
}

func idKey(id uint64) []byte { return binary.BigEndian.AppendUint64(nil, id) }

// idOf reads the number at the end of a key.
func idOf(key []byte) uint64 { return binary.BigEndian.Uint64(key[len(key)-idSize:]) }

// idRecord stores an ID, and the token that it is stored under, if it is under one.
func idRecord(id uint64, token string) []byte { return seal(append(idKey(id), token...)) }

// readID is the inverse of idRecord. It returns 0 for a record that is missing or damaged.
func readID(record []byte, token string) uint64 {
	if len(record) == idSize && token != "" { // version 1
		return idOf(record)
	}
	body, intact := unseal(record)
	if !intact || len(body) < idSize || string(body[idSize:]) != token {
		return 0
	}
	return idOf(body[:idSize])
}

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

// tally sums up the IDs of the items and the dead letters. Each commit stores it,
// so that Open can tell if one has vanished, or has come back from an old page.
type tally struct {
	Stats
	sum uint64
}

// count adds an ID of items or dead if change is 1, and takes it away if it is -1.
func (t *tally) count(b bucket, id uint64, change int) {
	if b == items {
		t.Pending += change
	} else {
		t.Dead += change
	}
	t.sum += id * id * uint64(change) // With plain IDs, 1 and 4 could pass for 2 and 3.
}

func (t tally) record() []byte {
	return seal(appendInts(nil, int64(t.Pending), int64(t.Dead), int64(t.sum)))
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

	// Version 1 has none of these.
	probes  int           // the attempts that do not count towards MaxAttempts
	hint    time.Duration // the part of wait that a server asked for
	slot    slot          // where the wait is in the index of the run that stored it
	lastErr string
}

// slot orders the entries of the index: by time, and then by arrival.
type slot struct {
	instant time.Duration
	serial  uint64
}

func (s slot) key() []byte {
	key := binary.BigEndian.AppendUint64(make([]byte, 0, 16), uint64(s.instant))
	return binary.BigEndian.AppendUint64(key, s.serial)
}

// slotOf reads the slot at the end of a key.
func slotOf(key []byte) slot {
	return slot{time.Duration(idOf(key[:len(key)-idSize])), idOf(key)}
}

func (p progress) record() []byte {
	var running int64
	if p.running {
		running = 1
	}
	b := appendInts(make([]byte, 0, 64+len(p.lastErr)),
		p.saved.UnixNano(), int64(p.attempts), running, int64(p.elapsed), int64(p.previous), int64(p.wait),
		int64(p.probes), int64(p.hint), int64(p.slot.instant), int64(p.slot.serial))
	return seal(append(b, p.lastErr...))
}

// readProgress gives that of a new item for a record that is missing or damaged.
func readProgress(record []byte) progress {
	var v [10]int64
	rest, ok := readInts(record, v[:6])
	if ok && len(rest) > 0 {
		rest, ok = cutInts(rest, v[6:])
	}
	if !ok {
		return progress{}
	}
	duration := func(n int64) time.Duration { return time.Duration(max(n, 0)) }
	return progress{
		time.Unix(0, v[0]), count(v[1]), v[2] != 0, duration(v[3]), duration(v[4]), duration(v[5]),
		count(v[6]), duration(v[7]), slot{duration(v[8]), uint64(v[9])}, string(rest),
	}
}

// at returns the progress as it stands at a later moment.
func (p progress) at(now time.Time) progress {
	passed := max(now.Sub(p.saved), 0)
	p.saved, p.elapsed = now, instant.After(p.elapsed, passed)
	p.wait, p.hint = max(p.wait-passed, 0), max(p.hint-passed, 0)
	return p
}

// failure is why an item gave up.
type failure struct {
	time     time.Time
	attempts int
	outcome  hooks.Outcome
	reason   string
}

// record returns a dead letter, which holds the item's own record as it is.
func (f failure) record(item []byte) []byte {
	outcome := f.outcome.String()
	b := appendInts(nil, f.time.UnixNano(), int64(f.attempts), int64(len(outcome)), int64(len(f.reason)))
	return seal(append(append(append(b, outcome...), f.reason...), item...))
}

// readDeadLetter is the inverse of record. The item's own checksum says whether that
// is intact; if it cannot be found, all of the record stands for it.
func readDeadLetter(record []byte) (f failure, item []byte) {
	var v [4]int64
	rest, intact := readInts(record, v[:])
	size := int64(len(rest))
	item = record
	if rest != nil && v[2] >= 0 && v[3] >= 0 && v[2] <= size && v[3] <= size-v[2] {
		item = rest[v[2]+v[3]:]
		f = failure{time: time.Unix(0, v[0]), attempts: count(v[1]), reason: string(rest[v[2]:][:v[3]])}
		if intact && f.outcome.UnmarshalText(rest[:v[2]]) == nil {
			return f, item
		}
	}
	return failure{outcome: hooks.Declined, reason: "outbox: the dead letter is damaged"}, item
}

func count(n int64) int { return int(min(max(n, 0), math.MaxInt32)) }
