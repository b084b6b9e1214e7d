// Package pipeline joins a source, retrying stages and a sink, and accounts for
// every item between them.
//
// A [Stream] only describes the work. Nothing runs until a sink is called
// ([Stream.ForEach], [Stream.Collect] or [Stream.All]), and nothing is still
// running when it returns. A stage runs once, and so does a stream that has one.
// An item belongs to the pipeline once it is received or yielded.
//
// # Failures
//
// An item that a step gives up on goes to the nearest [Stream.DeadLetters] after
// that step, and the pipeline goes on. With none, it stops the pipeline. Items that
// were superseded, or withdrawn with Stage.Cancel, are skipped.
//
// Steps have unique names. A stage without a Name is numbered from the source on,
// as "stage-1", and so are "map-1", "filter-1", "flatmap-1" and "replay-1".
//
// # Stops
//
// A pipeline also stops on an error from a source, from DeadLetters or from the
// sink, on a cancellation of its context or of one of its stages, and on a break
// out of All. The sink then returns an [*Error], with every item that was still
// inside. Nothing is dropped in silence.
//
// After a cancellation or a source's error, the last stage's successes still reach
// the sink until it refuses one, so that a replay repeats no work. They can come
// after an item that was cut off, even from an Ordered stage. After any other stop
// the sink gets nothing more.
//
// To stop taking input but finish the rest, use [Stream.Until]. To send failures
// again, write them as JSON Lines and read them with [Replay].
package pipeline
