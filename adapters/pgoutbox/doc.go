// Package pgoutbox keeps an outbox in PostgreSQL 15 or later, where any number of replicas
// share it, and items can be put inside your own transaction. It has the methods and the
// guarantees of package outbox, with these differences.
//
// # Order and limits
//
// A key is scoped to its group. Of two items with one key, A goes before B if A was committed
// before the Put of B began, or both are in one Put.
//
// Each group, and without groups each key, runs on one replica at a time. So its order, its
// Dedupe and the settings of Config.Group hold across the cluster. Workers, MaxPending,
// Limiter, Quota, Config.Breaker and the order of priorities are for each replica.
//
// # Replicas that fail
//
// A run holds a lease, of [outbox.Options.Lease]. One that stops hands its items over within a
// tenth of that. One that dies or is cut off loses them when it ends, and the contexts of its
// calls end first, whatever Grace is. So the calls of a key can overlap only if a process
// freezes past its lease, or a call ignores its context.
//
// A call that is cut off in this way spends no attempt. An item that kills the process becomes
// a dead letter, as Panicked, by the third crash. The items that were running beside it do not.
//
// While PostgreSQL cannot be reached, Put fails, and Run logs that with slog and waits. Run
// returns an error that would not pass, such as a missing privilege.
//
// # The server
//
// A run takes one connection out of the pool for its lease, and borrows up to two more.
// PgBouncer works in transaction mode. Waits follow the clocks of the replicas, which should
// agree. A transaction that stays open keeps the server from removing delivered rows, and so
// slows the outbox down.
package pgoutbox
