// Package otelretry reports retries to OpenTelemetry.
//
// An [Observer] stands for one named step. Its parts each add what only they can see:
//
//   - [Observer.Hooks] counts attempts, retries and outcomes, records delays, and
//     adds a span event for each retry.
//   - [Time] and [TimeBatch] wrap a stage's function, and record how long calls take.
//   - [Observer.Watch] reads a stage's Stats, for the gauges and for the two
//     outcomes that no hook is told of, Canceled and Superseded.
//
// [Do] is stage.Do with all of that which applies.
//
// No attribute holds an item, a key or an error's text. An error shows only as
// error.type: "timeout", "canceled", "panic", an HTTP status, or its Go type.
package otelretry
