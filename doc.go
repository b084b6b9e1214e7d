// Package retrypipe is the root of a toolkit for retrying items in streaming
// pipelines. It exports nothing; start with one of these:
//
//   - [github.com/retrypipe/retrypipe/stage] retries one call, or a stream of items on a pool of workers.
//   - [github.com/retrypipe/retrypipe/pipeline] joins sources, stages, dead letters and sinks.
//   - [github.com/retrypipe/retrypipe/strategy] says how long to wait.
//   - [github.com/retrypipe/retrypipe/hooks] observes and vetoes retries.
//   - [github.com/retrypipe/retrypipe/clockutil] keeps many waits on one timer.
package retrypipe
