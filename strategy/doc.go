// Package strategy says how long to wait before a retry.
//
// A [Strategy] turns a failed [Attempt] into a delay. [Backoff] is the usual one: a curve ([Fixed], [Linear],
// [Exponential], [Fibonacci], [Decorrelated], [SWR] or [Schedule]), then a cap, then jitter, then a spread,
// in that order whichever way it was built. No delay is negative or above the cap. Bad settings never panic:
// Validate names the setting and its value. [Parse] reads a Backoff from a flag or a config file.
//
// An error can control its own retry. [Permanent] forbids one and [RetryAfter] delays it. These markers change
// neither the error's text nor what it matches, and are found at any depth of wrapping or joining.
//
// A [Budget] limits retries to a share of the successes, so that they cannot multiply the load on a failing service.
//
// The package starts no goroutine and reads no clock: time is an argument. All of it is safe for concurrent use.
package strategy
