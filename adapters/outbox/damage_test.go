package outbox_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/retrypipe/retrypipe/adapters/outbox"
)

var flips = flag.Int("flips", 40, "how many single bits TestAFlippedBitLosesNothingInSilence flips")

// The places of some fields in a bbolt page.
const (
	countAt    = 10
	overflowAt = 12
	elementsAt = 16
)

// pagesInUse returns the offsets of the branches and leaves of a file, and of the
// root of its items.
func pagesInUse(t *testing.T, data []byte) (offsets []int, itemsRoot int) {
	db, err := bolt.Open(written(t, data), 0o600, &bolt.Options{NoFreelistSync: true})
	require.NoError(t, err)
	defer db.Close()
	size := db.Info().PageSize
	require.NoError(t, db.View(func(tx *bolt.Tx) error {
		itemsRoot = int(tx.Bucket([]byte("items")).Root()) * size
		for id := 2; id < int(tx.Size())/size; id++ {
			page, err := tx.Page(id)
			require.NoError(t, err)
			if page.Type != "free" {
				offsets = append(offsets, id*size)
				id += page.OverflowCount
			}
		}
		return nil
	}))
	return offsets, itemsRoot
}

func TestADamagedPageIsRefusedEachTime(t *testing.T) {
	whole, size, order := filled(t), os.Getpagesize(), binary.NativeEndian
	_, branch := pagesInUse(t, whole)
	child := func(n int) int { return branch + elementsAt + 16*n + 8 }
	leaf := int(order.Uint64(whole[child(1):])) * size
	secondKey := branch + elementsAt + 16 + int(order.Uint32(whole[branch+elementsAt+16:]))
	lastLeaf := int(order.Uint64(whole[child(int(order.Uint16(whole[branch+countAt:]))-1):])) * size
	clearLowestBit := func(field []byte) { order.PutUint16(field, order.Uint16(field)&(order.Uint16(field)-1)) }

	for name, harm := range map[string]func(data []byte){
		"a leaf counts too few elements":   func(data []byte) { clearLowestBit(data[leaf+countAt:]) },
		"a leaf counts no elements":        func(data []byte) { order.PutUint16(data[leaf+countAt:], 0) },
		"a branch counts too few elements": func(data []byte) { clearLowestBit(data[branch+countAt:]) },
		"a branch key is higher":           func(data []byte) { data[secondKey+7]++ },
		"a branch key is lower":            func(data []byte) { data[secondKey+7]-- },
		"a page overflows into the next":   func(data []byte) { order.PutUint32(data[leaf+overflowAt:], 1) },
		"a page overflows without end":     func(data []byte) { order.PutUint32(data[leaf+overflowAt:], 1<<31) },
		"a branch points at itself":        func(data []byte) { order.PutUint64(data[child(0):], uint64(branch/size)) },
		"a branch points past the end":     func(data []byte) { order.PutUint64(data[child(1):], 1<<40) },
		"an item claims to be a bucket":    func(data []byte) { order.PutUint32(data[leaf+elementsAt:], 1) },
		"the last item has another ID": func(data []byte) {
			data[lastLeaf+bytes.Index(data[lastLeaf:], binary.BigEndian.AppendUint64(nil, 1000))+5] ^= 1
		},
		"the next ID is one that is in use": func(data []byte) {
			header := order.AppendUint64(order.AppendUint64(nil, uint64(branch/size)), 1000)
			copy(data, bytes.ReplaceAll(data, header, order.AppendUint64(header[:8:8], 1000-8)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			data := bytes.Clone(whole)
			harm(data)
			path := written(t, data)
			for range 2 {
				_, err := outbox.Open[string](path, outbox.Options{})
				require.ErrorIs(t, err, outbox.ErrDamaged)
			}
			require.True(t, bytes.Equal(data, read(t, path)))
		})
	}
}

// An older copy of a page is sound by itself.
func TestAPageThatADiskFailedToWriteIsNoticed(t *testing.T) {
	older := filled(t)
	path := written(t, older)
	box := open[string](t, path, outbox.Options{})
	require.NoError(t, box.Put(t.Context(), "one more"))
	require.NoError(t, box.Close())
	data := read(t, path)
	_, oldRoot := pagesInUse(t, older)
	_, newRoot := pagesInUse(t, data)
	copy(data[newRoot+countAt:], older[oldRoot+countAt:oldRoot+os.Getpagesize()])

	_, err := outbox.Open[string](written(t, data), outbox.Options{})
	require.ErrorIs(t, err, outbox.ErrDamaged)
}

func TestAFileThatWasClosedSurvivesTheLossOfEitherHeader(t *testing.T) {
	for header := range 2 {
		data := filled(t)
		data[header*os.Getpagesize()+elementsAt+20] ^= 1
		require.Equal(t, 1000, statsOf(t, open[string](t, written(t, data), outbox.Options{})).Pending)
	}
}

// usedFile returns a file with fresh, waiting, large and dead items, and all of those.
func usedFile(t *testing.T, c config) (data []byte, items []string) {
	withFile(t, func(r *rig) {
		r.answer = func(_ context.Context, item string, _ int) error {
			if strings.HasPrefix(item, "dead") {
				return errRefused
			}
			return errDown
		}
		items = slices.Concat(numbered("dead-%d-", 40), numbered("waiting-%d-", 60), []string{strings.Repeat("large", 2000)})
		r.put(items...)
		r.run(c)
		r.stop()
		fresh := numbered("fresh-%0150d-", 60)
		r.put(fresh...)
		require.NoError(r, r.box.Close())
		data, items = read(r.T, r.path), append(items, fresh...)
	})
	return data, items
}

func TestAFlippedBitLosesNothingInSilence(t *testing.T) {
	t.Parallel()
	c := config{Workers: 64, Key: keyOf, Dedupe: true, Policy: every(time.Minute)}
	whole, items := usedFile(t, c)
	pages, _ := pagesInUse(t, whole)
	pages = append(pages, 0, os.Getpagesize())
	random, results := rand.New(rand.NewPCG(1, 2)), map[string]int{}
	path := tempPath(t)

	for range *flips {
		// Most of a page is items or empty, so two flips in three aim at its structure.
		within := []int{32, 600, os.Getpagesize()}[random.IntN(3)]
		at, bit := pages[random.IntN(len(pages))]+random.IntN(within), random.IntN(8)
		data := bytes.Clone(whole)
		data[at] ^= 1 << bit
		require.NoError(t, os.WriteFile(path, data, 0o600))
		synctest.Test(t, func(t *testing.T) {
			results[deliverDamaged(t, path, c, items, fmt.Sprintf("bit %d of byte %d", bit, at))]++
		})
	}
	t.Log(results)
	require.Positive(t, results["refused"])
	require.Positive(t, results["harmless"])
}

// deliverDamaged checks that each item is delivered or reported, and says which.
func deliverDamaged(t *testing.T, path string, c config, items []string, damage string) string {
	box, err := outbox.Open[string](path, outbox.Options{})
	if errors.Is(err, outbox.ErrDamaged) || errors.Is(err, outbox.ErrVersion) {
		return "refused"
	}
	require.NoError(t, err, damage)
	defer box.Close()
	_, err = box.ReplayAll(t.Context())
	require.NoError(t, err, damage)

	var mu sync.Mutex
	var delivered []string
	stop := background(box, func(_ context.Context, item string) error {
		mu.Lock()
		defer mu.Unlock()
		delivered = append(delivered, item)
		return nil
	}, c)
	time.Sleep(time.Hour)
	require.NoError(t, stop(), damage)

	stats := statsOf(t, box)
	require.Zero(t, stats.Pending, damage)
	slices.Sort(delivered)
	missing := slices.DeleteFunc(slices.Clone(items), func(item string) bool {
		_, found := slices.BinarySearch(delivered, item)
		return found
	})
	require.Len(t, missing, stats.Dead, damage)
	require.Len(t, delivered, len(items)-stats.Dead, damage)
	if stats.Dead > 0 {
		return "a dead letter"
	}
	return "harmless"
}
