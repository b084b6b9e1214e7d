// Package outbox keeps items in one file until they are delivered, so that
// retries survive a crash. It needs no server. Package pgoutbox keeps the same
// outbox in PostgreSQL.
//
// [Outbox.Put] stores items. [Outbox.Run] and [Outbox.Drain] deliver them with one
// function, and [Outbox.Stream] makes them the source of a pipeline.
//
// # Guarantees
//
// Put returns once its items are on disk. From then on each is delivered at least
// once, becomes a [DeadLetter], is replaced under Dedupe, or is canceled. A call that
// a crash cut off is made again, so the function must be idempotent.
//
// In a Run, an attempt is on disk before its call starts. After a crash, the items
// that were in a call are called one at a time, so one that kills the process uses up
// its own attempts and no others. A graceful stop spends no attempt. Attempt
// counts, due times, a server's hints, order for each key and Dedupe all
// survive a restart.
//
// # Memory
//
// Only items that can soon be called are in memory, within MaxPending and
// [Options.MaxBytes]. Those that wait for a retry, their key or their group stay in
// the store, and delay no other item. A group that must wait, for its breaker, a hint or
// a limit, has one item in memory however long its backlog is. Up to 10,000 such items
// may pass MaxPending, so that they shut out no other group.
//
// # A full disk
//
// Put fails while there is still space to record deliveries, so the outbox drains.
// Until it has, a run takes in fewer items at a time, and Dedupe may deliver older
// values too, before the newer ones. If dead letters use that space up, Run returns
// the disk's error, and they can still be purged. A file system that never writes in
// place, such as ZFS or Btrfs, needs free space of its own besides.
//
// # Damage
//
// [Open] checks every page, and that the items are those that were last written.
// Otherwise it returns [ErrDamaged], and leaves the file unchanged. An item whose own
// bytes are damaged becomes a dead letter.
//
// One kind of damage cannot be told from a commit that a loss of power cut off: that
// to the newest of the file's two headers, when the outbox was not closed. The file
// then opens as it was before its last commit.
//
// # The clock
//
// Within a run, waits follow the monotonic clock. Across a restart they follow
// the wall clock, but one that was set back never makes a wait longer than it was
// when it began. MaxElapsed follows the wall clock.
package outbox
