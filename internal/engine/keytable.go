package engine

import (
	"hash/maphash"
	"math/bits"
)

// keyTable finds the queue of a key. Most items add a key and remove it again, so a Go
// map would hash the name three times under the lock. This table chains the queues
// themselves, which keep their hash (BenchmarkSetting/Key).
type keyTable struct {
	buckets []*keyQueue // a power of two; nil until there is a key
	size    int
}

type hashedKey struct {
	name string
	hash uint64
}

var keySeed = maphash.MakeSeed()

func hashKey(name string) hashedKey { return hashedKey{name, maphash.String(keySeed, name)} }

// used reports whether any item has had a key.
func (t *keyTable) used() bool { return t.buckets != nil }

func (t *keyTable) bucket(key hashedKey) **keyQueue {
	return &t.buckets[key.hash&uint64(len(t.buckets)-1)]
}

func (t *keyTable) find(key hashedKey) *keyQueue {
	if t.size == 0 {
		return nil
	}
	k := *t.bucket(key)
	for k != nil && (k.hash != key.hash || k.name != key.name) {
		k = k.next
	}
	return k
}

func (t *keyTable) insert(k *keyQueue) {
	if 2*t.size >= len(t.buckets) {
		t.fit()
	}
	t.size++
	t.link(k)
}

func (t *keyTable) link(k *keyQueue) {
	first := t.bucket(k.hashedKey)
	k.next, *first = *first, k
}

func (t *keyTable) remove(k *keyQueue) {
	at := t.bucket(k.hashedKey)
	for *at != k {
		at = &(*at).next
	}
	*at, k.next = k.next, nil
	t.size--
}

// fit gives t two to four buckets for each key.
func (t *keyTable) fit() {
	old := *t
	t.buckets = make([]*keyQueue, 2<<bits.Len(uint(max(t.size, 7))))
	for k := range old.all {
		t.link(k)
	}
}

// all yields the queues, in no order. The loop may move a queue to another table.
func (t *keyTable) all(yield func(*keyQueue) bool) {
	for _, k := range t.buckets {
		for k != nil {
			next := k.next
			if !yield(k) {
				return
			}
			k = next
		}
	}
}
