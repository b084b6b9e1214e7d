// Package pipeline joins a source, retrying stages and a sink, and accounts for
// every item between them.
//
// A [Stream] only describes the work. Nothing runs until a sink is called
// ([Stream.ForEach], [Stream.Drain], [Stream.Collect] or [Stream.All]), and nothing is
// still running when it returns. A stage runs once, and so does a stream that has one.
// An item belongs to the pipeline once it is received or yielded.
//
// # Failures
//
// An item that a step gives up on goes to the nearest [Stream.DeadLetters] after
// that step, and the pipeline goes on. With none, and no [Queue.Dead], it stops the
// pipeline. Items that were superseded, or withdrawn with Stage.Cancel, are skipped. A
// panic in a function that a step calls for one value, such as that of [Map], is a
// failure of that value.
//
// Steps have unique names. A stage without a Name is numbered from the source on, as
// "stage-1", and so are the other steps that can fail: "map-1", "parse-1", "ack-1".
//
// To send failures again, write them with [WriteFailures] and read them with [Replay].
//
// # Acknowledgements
//
// [Receive] takes values from a queue and answers for each, and [ReadFile] resumes a
// file where its lines were finished. For other sources, [Stream.Ack] says which values
// are finished, and [Stream.Commit] saves a position. [Stream.MaxWeight] bounds the size
// of what is unfinished. They can be used together, and more than once in a pipeline.
//
// A value is finished when everything made from it has been accepted by the sink or
// by DeadLetters, filtered out, superseded or withdrawn. That holds through every step:
// one value may become many, and many one. If a stop, or the value's own context, ends
// any part of it sooner, the value is cut off.
//
// After Receive, ReadFile, Ack or Commit, a stage with no breaker gets a default one, for
// each group if it has groups, so that an outage does not turn the source's backlog into
// dead letters. stage.NoBreaker turns that off.
//
// # Stops
//
// A pipeline also stops on an error from a source, from DeadLetters, from an
// acknowledgement or from the sink, on a cancellation of its context or of one of its
// stages, and on a break out of All. The sink then returns an [*Error], with every
// item that was still inside. Nothing is dropped in silence.
//
// After a cancellation or a source's error, the last stage's successes still reach
// the sink until it refuses one, so that a replay repeats no work. But after an Ordered
// stage, no value passes one that was cut off. After any other stop the sink gets
// nothing more.
//
// If no stage has a Grace, the context of the sink and of DeadLetters ends with the
// stop. Otherwise it lasts until they have had the last result, and for at most 30
// seconds after the longest Grace. That of Done, Return, Close and Save lasts for 30
// seconds more, from when the last value has left the pipeline. These times follow the
// stages' clock.
//
// To stop taking input but finish the rest, use [Stream.Until].
package pipeline
