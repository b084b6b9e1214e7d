// Package clockutil waits on an injected clock: [Sleep] for one wait, and
// [Timers] for any number of them on a single clock timer.
//
// A wait is never shorter than asked. On a clock.Mock it ends at the exact
// nanosecond, even if the mock is moved while the wait is being set up. A nil
// clock means real time.
package clockutil

import (
	"context"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/instant"
	"github.com/retrypipe/retrypipe/internal/wakeup"
)

// Sleep waits for d on c. If ctx is done first, it frees its timer and returns
// ctx.Err(). A d of zero or less creates no timer.
func Sleep(ctx context.Context, c clock.Clock, d time.Duration) error {
	if err := ctx.Err(); err != nil || d <= 0 {
		return err
	}
	woken := wakeup.New()
	a := alarm.New(alarm.NewTimeline(c), woken.Wake)
	defer a.Stop()
	for due := instant.After(a.Now(), d); a.Set(due); {
		select {
		case <-woken:
			a.Stop()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
