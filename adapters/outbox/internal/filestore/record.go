package filestore

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/instant"
	"github.com/retrypipe/retrypipe/internal/store"
	"github.com/retrypipe/retrypipe/stage"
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

// tally sums up the IDs of the items and the dead letters. Each commit stores it,
// so that Open can tell if one has vanished, or has come back from an old page.
type tally struct {
	store.Counts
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

	// Version 2 has none of these.
	began             bool // elapsed is since a call, and not the time that a breaker has held it
	extra             bool
	strikes, backoffs int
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

// The flags of a progress. Before version 3 there was only the first.
const (
	runningFlag = 1 << iota
	beganFlag
	extraFlag
	longFlag // two more numbers follow the slot
)

func (p progress) record() []byte {
	flags := int64(longFlag)
	for i, set := range [...]bool{p.running, p.began, p.extra} {
		if set {
			flags |= 1 << i
		}
	}
	b := appendInts(make([]byte, 0, 64+len(p.lastErr)),
		p.saved.UnixNano(), int64(p.attempts), flags, int64(p.elapsed), int64(p.previous), int64(p.wait),
		int64(p.probes), int64(p.hint), int64(p.slot.instant), int64(p.slot.serial), int64(p.strikes), int64(p.backoffs))
	return seal(append(b, p.lastErr...))
}

// readProgress gives that of a new item for a record that is missing or damaged.
func readProgress(record []byte) progress {
	var v [12]int64
	rest, ok := readInts(record, v[:6])
	if ok && len(rest) > 0 {
		rest, ok = cutInts(rest, v[6:10])
	}
	if ok && v[2]&longFlag != 0 {
		rest, ok = cutInts(rest, v[10:])
	}
	if !ok {
		return progress{}
	}
	duration := func(n int64) time.Duration { return time.Duration(max(n, 0)) }
	return progress{
		time.Unix(0, v[0]), count(v[1]), v[2]&runningFlag != 0, duration(v[3]), duration(v[4]), duration(v[5]),
		count(v[6]), duration(v[7]), slot{duration(v[8]), uint64(v[9])}, string(rest),
		v[2]&beganFlag != 0, v[2]&extraFlag != 0, count(v[10]), count(v[11]),
	}
}

// at returns the progress as it stands at a later moment.
func (p progress) at(now time.Time) progress {
	passed := max(now.Sub(p.saved), 0)
	p.saved, p.elapsed = now, instant.After(p.elapsed, passed)
	p.wait, p.hint = max(p.wait-passed, 0), max(p.hint-passed, 0)
	return p
}

// polled reports whether the item's last call returned strategy.Again.
func (p progress) polled() bool { return p.began && p.attempts == 0 }

// broughtForward returns p with its backoff cut short. The attempt that follows is an extra one.
func (p progress) broughtForward() progress {
	p.wait, p.extra = p.hint, p.attempts > 0
	return p
}

// relative converts a stage's progress, at now. The caller sets saved.
func relative(p stage.Progress, now time.Time) progress {
	r := progress{
		attempts: p.Attempts, probes: p.Probes, running: p.Running, previous: p.Previous, began: !p.Began.IsZero(),
		strikes: p.Strikes, backoffs: p.Backoffs,
	}
	r.hint = max(p.NotBefore.Sub(now), 0)
	r.wait = max(p.Due.Sub(now), r.hint)
	if r.began {
		r.elapsed = now.Sub(p.Began)
	}
	return r
}

// absolute is the inverse of relative.
func (p progress) absolute(now time.Time) stage.Progress {
	a := stage.Progress{
		Attempts: p.attempts, Probes: p.probes, Running: p.running, Previous: p.previous,
		Extra: p.extra, Strikes: p.strikes, Backoffs: p.backoffs,
	}
	if p.attempts > 0 || p.began {
		a.Began = now.Add(-p.elapsed)
	}
	if p.wait > 0 || (!a.Began.IsZero() && !p.running) {
		a.Due = now.Add(p.wait)
	}
	if p.hint > 0 {
		a.NotBefore = now.Add(p.hint)
	}
	return a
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
