// Package stage retries one call, with [Do], or each item of a stream on a pool
// of workers, with [Retry] and [RetryBatch]. [Map] does so for a slice, [Walk] for
// items that lead to more, and [Stage.Call] shares a stage among callers. A [Policy] says whether and when to retry,
// and [Policy.Decide] lists the steps that follow a failure. A [Breaker] keeps items
// from giving up during an outage.
//
// # Waits
//
// An item that waits for its retry holds no worker and no goroutine. It takes about
// 70 bytes beside its input, and all waits share one timer. A wait starts when OnRetry
// has returned, and is never shorter than the delay. A delay of zero creates no timer.
//
// MaxElapsed is checked only when a delay is chosen. Time spent paused counts,
// but an item that was held still gets its attempt.
//
// # Hints
//
// A failure marked [strategy.RetryAfter] spends no attempt, since the server has asked for
// the retry. The backoff still grows, and the hooks and the budget apply. Once an item has
// had hints for 15 minutes in which no hinted item of its group has succeeded, they count
// again; with a breaker, it ends as Expired after MaxHold instead. Hints always count in
// [Do] and [Stage.Call], and with MaxAttempts 1.
//
// After five hinted calls in a row, a stream without groups or Adaptive pauses for the
// hint, but for at most a second.
//
// # The stream
//
// Each item that a stage receives yields exactly one [Result]. Closing the input
// finishes all that is held, however long that takes. Cancelling with a Grace is
// the stop that is both gentle and bounded.
//
// A stage runs at most Workers goroutines for calls, and up to three others. A slow call
// delays no other item while a worker is free and MaxPending has room. When due retries
// and fresh items are both ready, they take turns.
//
// A slow reader slows the calls: intake stops while runnable items, running items
// and unread results together number max(256, 2·Workers·Size), or 2,048 in a long
// stream of calls that take next to no time. Due retries count
// for at most a quarter of that, so that they cannot shut fresh input out. Items
// that are waiting, or held back by a gate, a breaker, a key or Ordered, count only
// towards MaxPending. With groups or Priority, only unread results stop intake before that. Where
// MaxPending is above 256, the results channel has a buffer of 128, and a result in it
// no longer counts towards MaxPending.
//
// # Errors
//
// Except on cancellation, an error comes back as the very value that was returned.
// Its [strategy.Permanent] and [strategy.RetryAfter] markers stay on it, and so
// steer a surrounding retry too.
//
// In a stage, a panic in the function, one that is asked about an item, such
// as Key, the limiter, ShouldRetry, the strategy, OnRetry or an error's Unwrap ends that item as
// Panicked, with a [*PanicError]. One in OnSuccess or OnGiveUp is logged with
// log/slog, and changes no outcome.
//
// # Cancellation
//
// Cancellation ends waits, frees their timers and starts no further call. A running
// call sees its context end, after Grace; if it succeeds, its value is delivered,
// and a permanent error within Grace is still Declined. Every other item ends as
// Canceled, with an error that matches the context's error, its cause and the last
// attempt's error. Only the caller's context cancels: an attempt's own timeout is
// retried.
//
// # Testing
//
// Every wait follows [Policy.Clock], so an hour of backoff takes a millisecond to
// test. There are three ways:
//
//   - The real clock, inside [testing/synctest.Test].
//   - A clock.Mock. Wait until [Stats.Waiting] counts the item, then move the mock.
//   - A mock inside synctest.Test, where [testing/synctest.Wait] lets the stage settle.
package stage
