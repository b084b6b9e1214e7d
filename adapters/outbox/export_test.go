package outbox

import (
	"testing"

	"github.com/retrypipe/retrypipe/adapters/outbox/internal/filestore"
)

// ShortenTransactions lets a small backlog take many transactions, until the end of a
// test, which must not be parallel.
func ShortenTransactions(t *testing.T, reads int) {
	old := filestore.MaxTxnReads
	filestore.MaxTxnReads = reads
	t.Cleanup(func() { filestore.MaxTxnReads = old })
}
