package alarm

import (
	"context"
	"time"

	"github.com/benbjohnson/clock"
)

// WithTimeout is context.WithTimeout on c, for a positive d. On any clock but
// the real one the context has no deadline, which would mean nothing to the
// network, and context.DeadlineExceeded is its cause.
func WithTimeout(ctx context.Context, c clock.Clock, d time.Duration) (context.Context, context.CancelFunc) {
	if isReal(c) {
		return context.WithTimeout(ctx, d)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	timer := c.AfterFunc(d, func() { cancel(context.DeadlineExceeded) })
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}
