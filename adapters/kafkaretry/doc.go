// Package kafkaretry makes a Kafka consumer group the source of a pipeline, on
// the franz-go client.
//
// [Consume] yields many records of each partition at once, and commits an offset
// only when everything made from the records before it is finished. [DeadLetters]
// writes the records that a step gave up on to a topic.
//
// The guarantees and the sizing are in docs/kafka.md of the repository:
// https://github.com/retrypipe/retrypipe/blob/main/docs/kafka.md
package kafkaretry
