package outbox_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func read(t testing.TB, path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

func written(t testing.TB, data []byte) string {
	path := tempPath(t)
	require.NoError(t, os.WriteFile(path, data, 0o644))
	return path
}

// tamper sets one key of a bbolt file.
func tamper(t testing.TB, path, bucket string, key, value []byte) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true})
	require.NoError(t, err)
	require.NoError(t, db.Update(func(tx *bolt.Tx) error {
		b, err := tx.CreateBucketIfNotExists([]byte(bucket))
		require.NoError(t, err)
		return b.Put(key, value)
	}))
	require.NoError(t, db.Close())
}

// filled returns a file of many pages.
func filled(t *testing.T) []byte {
	path := tempPath(t)
	box := open[string](t, path, outbox.Options{})
	require.NoError(t, box.Put(t.Context(), numbered("%0100d", 1000)...))
	require.NoError(t, box.Close())
	return read(t, path)
}

func TestAFileThatIsRefusedIsLeftUnchanged(t *testing.T) {
	whole, page := filled(t), os.Getpagesize()
	foreign, newer := tempPath(t), written(t, whole)
	tamper(t, foreign, "users", []byte("k"), []byte("v"))
	tamper(t, newer, "retrypipe.outbox", []byte("version"), []byte("4"))

	for name, tc := range map[string]struct {
		data []byte
		want error
		says string
	}{
		"a short text":     {[]byte("hello\n"), outbox.ErrDamaged, "not an outbox"},
		"a long text":      {bytes.Repeat([]byte("hello\n"), 20_000), outbox.ErrDamaged, "not an outbox"},
		"zeros":            {make([]byte, 1<<16), outbox.ErrDamaged, "not an outbox"},
		"another database": {read(t, foreign), outbox.ErrDamaged, "another program's"},
		"a newer version":  {read(t, newer), outbox.ErrVersion, "its version is 4"},
		"one page of it":   {whole[:page], outbox.ErrDamaged, "too small"},
		"two pages of it":  {whole[:2*page], outbox.ErrDamaged, "truncated"},
		"most of it":       {whole[:100_001], outbox.ErrDamaged, "truncated"},
		"a hole in it":     {append(whole[:2*page:2*page], make([]byte, len(whole))...), outbox.ErrDamaged, "damaged"},
	} {
		t.Run(name, func(t *testing.T) {
			path := written(t, tc.data)
			for range 2 { // The first leaves no lock behind.
				_, err := outbox.Open[string](path, outbox.Options{})
				require.ErrorIs(t, err, tc.want)
				require.ErrorContains(t, err, tc.says)
			}
			require.True(t, bytes.Equal(tc.data, read(t, path)))
		})
	}

	_, err := outbox.Open[string](t.TempDir(), outbox.Options{})
	require.ErrorContains(t, err, "not a regular file")
	_, err = outbox.Open[string](filepath.Join(t.TempDir(), "missing", "outbox.db"), outbox.Options{})
	require.ErrorIs(t, err, os.ErrNotExist)
}

func TestAPageOfNoiseIsRefusedOrHarmless(t *testing.T) {
	t.Parallel()
	whole, page, noise := filled(t), os.Getpagesize(), rand.NewChaCha8([32]byte{})
	refused := 0
	for at := 2 * page; at < len(bytes.TrimRight(whole, "\x00")); at += page {
		data := bytes.Clone(whole)
		_, _ = noise.Read(data[at : at+page])
		box, err := outbox.Open[string](written(t, data), outbox.Options{})
		if err != nil {
			require.ErrorIs(t, err, outbox.ErrDamaged)
			refused++
			continue
		}
		require.Equal(t, 1000, statsOf(t, box).Pending)
		require.NoError(t, box.Close())
	}
	require.Positive(t, refused)
}

func TestAnItemWithADamagedByteIsNotDelivered(t *testing.T) {
	withFile(t, func(r *rig) {
		r.put("pay 100")
		require.NoError(r, r.box.Close())
		r.path = written(r.T, bytes.ReplaceAll(read(r.T, r.path), []byte("pay 100"), []byte("pay 900")))
		r.restart(config{})
		r.replayAll(1)
		r.called()
		letter := deadOf(r.T, r.box)[0]
		require.Contains(r, letter.Err, "checksum")
		require.Equal(r, `"pay 900"`, string(letter.Data))
	})
}

func TestAFileThatIsCutOrRemovedWhileOpenAcknowledgesNothing(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows allows neither")
	}
	for says, harm := range map[string]func(string) error{
		"truncated": func(path string) error { return os.Truncate(path, 0) },
		"removed":   os.Remove,
		"replaced":  func(path string) error { return os.Rename(written(t, read(t, path)), path) },
	} {
		t.Run(says, func(t *testing.T) {
			withFile(t, func(r *rig) {
				r.run(config{})
				require.NoError(r, harm(r.path))
				require.ErrorContains(r, r.box.Put(r.Context(), "a"), says)
				require.ErrorIs(r, r.stopRun(), outbox.ErrDamaged)
				r.stopRun = nil
				r.called()
			})
		})
	}
}

func TestANewFileIsPrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no file modes")
	}
	for _, path := range []string{tempPath(t), written(t, nil)} {
		open[string](t, path, outbox.Options{})
		info, err := os.Stat(path)
		require.NoError(t, err)
		require.Equal(t, os.FileMode(0o600), info.Mode())
	}
}

// The fixtures were copied from runs, at this time, as a crash would have left them.
// They are never written again: every later release must pass these tests with them.
var fixtureTime = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func TestTheFixtureOfVersion1Opens(t *testing.T) {
	withFile(t, func(r *rig) {
		r.path = written(r.T, read(r.T, filepath.Join("testdata", "v1.db")))
		r.reopen()
		r.holds(6, "dead1", "")
		letters := deadOf(r.T, r.box)
		require.True(r, letters[0].Time.Equal(fixtureTime))
		require.Equal(r, []any{uint64(1), hooks.Declined, "refused", 1}, []any{letters[0].ID, letters[0].Outcome, letters[0].Err, letters[0].Attempts})
		require.Equal(r, "42", string(letters[1].Data))

		r.pass(time.Until(fixtureTime))
		r.began = time.Now()
		r.run(config{Key: keyOf, Group: stage.Grouping[string]{Of: func(item string) string { return item[:1] }}})
		r.put("z")
		r.pass(3 * time.Hour)
		r.called("running1#2@0s", "fresh1#1@0s", "new1#1@0s", "z#1@0s", "waiting1#2@1h0m0s", "held1#1@2h0m0s", "hinted1#2@3h0m0s")
	})
}

func TestTheFixtureOfVersion2Opens(t *testing.T) {
	withFile(t, func(r *rig) {
		r.path = written(r.T, read(r.T, filepath.Join("testdata", "v2.db")))
		r.reopen()
		r.holds(5, "dead1")
		require.Equal(r, "down", r.list(outbox.Filter{})[0].Err)

		r.pass(time.Until(fixtureTime))
		r.began = time.Now()
		c := deduped()
		c.Group.Of = firstByte
		r.run(c)
		r.found(1)(r.box.RetryWhere(r.Context(), hasKey("hinted")))
		r.pass(3 * time.Hour)
		require.ElementsMatch(r, []string{"running1#2@0s", "fresh1#1@0s", "waiting1#2@1h0m0s", "held1#1@2h0m0s", "hinted1#2@2h0m0s"}, r.takeCalls())
	})
}

func TestTheFixtureOfVersion3Opens(t *testing.T) {
	withFile(t, func(r *rig) {
		r.path = written(r.T, read(r.T, filepath.Join("testdata", "v3.db")))
		r.reopen()
		r.holds(7, "dead1")

		r.pass(time.Until(fixtureTime))
		r.began = time.Now()
		r.failing(map[string][]error{"extra1": {errDown, errDown}, "polled1": {strategy.Again(4 * time.Hour)}})
		r.run(config{Key: keyOf, Group: stage.Grouping[string]{Of: firstByte}, Policy: stage.Policy{MaxAttempts: 2, MaxElapsed: 4 * time.Hour}})
		r.pass(3 * time.Hour)
		require.ElementsMatch(r, []string{
			"running1#2@0s", "fresh1#1@0s", "extra1#2@0s", "polled1#1@30m0s", "extra1#3@1h0m0s", "waiting1#2@1h0m0s", "held1#1@2h0m0s", "hinted1#2@3h0m0s",
		}, r.takeCalls())
		r.holds(0, "dead1", "polled1")
	})
}

func TestAFileWhoseCreationWasCutShortOpens(t *testing.T) {
	path := tempPath(t)
	db, err := bolt.Open(path, 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, db.Close())
	blank := read(t, path)
	for _, size := range []int{100, len(blank) / 4, len(blank) / 2, len(blank) - 1, len(blank)} {
		require.NoError(t, open[string](t, written(t, blank[:size]), outbox.Options{}).Put(t.Context(), "a"))
	}
}
