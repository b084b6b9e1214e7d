// Package outbox keeps items in one file until they are delivered, so that
// retries survive a crash. It needs no server.
//
// # Guarantees
//
// [Outbox.Put] returns once its items are on disk. From then on each is
// delivered at least once, becomes a [DeadLetter], or is replaced under Dedupe.
// A call that a crash cut off is made again, so the function must be idempotent.
//
// An attempt is on disk before its call starts. After a crash, the items that
// were in a call are called one at a time, so one that kills the process uses up
// its own attempts and no others. A graceful stop spends no attempt. Attempt
// counts, due times, a server's hints, order for each key and Dedupe all hold
// across restarts.
//
// # Memory
//
// Only items that can be called now are in memory, at most twice MaxPending. Those
// that wait for a retry, their key or their group stay in the file, and keep no
// other item from its turn.
//
// # The clock
//
// Within a run, waits follow the monotonic clock. Across a restart they follow
// the wall clock, but one that was set back never makes a wait longer than it was
// when it began. MaxElapsed follows the wall clock.
package outbox
