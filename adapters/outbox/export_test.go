package outbox

import "testing"

// ShortenTransactions lets a small backlog take many transactions, until the end of a
// test, which must not be parallel.
func ShortenTransactions(t *testing.T, reads int) {
	old := maxTxnReads
	maxTxnReads = reads
	t.Cleanup(func() { maxTxnReads = old })
}
