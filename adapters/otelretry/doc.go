// Package otelretry reports retries to OpenTelemetry.
//
// An [Observer] stands for one named step. Its parts each add what only they can see:
//
//   - [Observer.Hooks] counts attempts, retries and outcomes, records delays, and
//     adds a span event for each retry.
//   - [Time] and [TimeBatch] wrap a stage's function, and record how long calls take.
//   - [Observer.Watch] reads a stage's Stats, for the current counts and for what no hook
//     is told of: polls, a breaker's added attempts, Canceled and Superseded.
//
// [Do] is stage.Do with the hooks and the timing added.
//
// No attribute holds an item, a key or an error's text. An error shows only as
// error.type, which names its kind. The metrics are listed in docs/observability.md.
package otelretry
