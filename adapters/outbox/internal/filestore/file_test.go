package filestore

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/internal/store"
)

func TestAPanicIsDamageOnlyIfTheFileIsDamaged(t *testing.T) {
	f, err := openFile(filepath.Join(t.TempDir(), "outbox.db"))
	require.NoError(t, err)
	defer f.close()
	bug := func(t *txn) { slotOf(t.get(due, []byte("missing"))) }
	for _, err := range []error{f.update(bug), f.view(bug)} {
		require.ErrorContains(t, err, "a bug")
		require.NotErrorIs(t, err, store.ErrDamaged)
	}
	require.NoError(t, f.update(func(t *txn) { must(t.add(seal(nil))) }))

	_, err = f.handle.WriteAt(make([]byte, 8*f.pageSize), headerPages*f.pageSize)
	require.NoError(t, err)
	require.ErrorIs(t, f.update(bug), store.ErrDamaged)
}
