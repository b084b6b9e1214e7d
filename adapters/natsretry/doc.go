// Package natsretry retries the messages of a NATS JetStream consumer, on any number
// of machines. JetStream does the storing, the sharing and the failover.
//
// [Run] calls one function for each message; a [Runner] also shows how that is going.
// [Consume] and [DeadLetters] are the two ends of a whole pipeline, with batches or
// several stages.
//
// Delivery is at least once, so the work must be idempotent. The guarantees, the
// sizing of a consumer and the form of a dead letter are in docs/jetstream.md.
package natsretry
