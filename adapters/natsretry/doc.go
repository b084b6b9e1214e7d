// Package natsretry runs a retry stage on many machines, fed by one NATS JetStream
// consumer. JetStream does the storing, the sharing and the failover.
//
// # Guarantees
//
// A message is acknowledged only after it has succeeded, been replaced under
// Dedupe, or been stored as a dead letter. Delivery is at least once: a crash or a
// lost acknowledgement repeats a call, so the function must be idempotent.
//
// Waits happen in the stage, which tells the server four times in each AckWait
// that its messages are in progress. So no other process gets a message while this
// one lives and is connected, however long the call or the wait. Attempts are
// counted in the process, and start again at 1 with each delivery.
//
// # Sharing
//
// A process fetches a message for each idle worker, and ahead of that only what
// it gets through in a tenth of a second. The rest stays on the server, for
// whichever process is free first.
//
// # Order
//
// With Key, one process at a time serves a consumer, and any others stand by. It
// calls nothing until it holds every message that its predecessor left, and frees
// a key only once the server has confirmed the acknowledgement. To use more
// machines, give each partition of the subjects a consumer: see [Config.Filter].
//
// # Dead letters
//
// A message that gives up is published to DeadSubject with its body, its headers
// and those that start at [HeaderStream]. One that no longer fits in a message
// then is stored in parts: see [HeaderPart].
package natsretry
