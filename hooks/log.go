package hooks

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/retrypipe/retrypipe/internal/redact"
)

// Log returns hooks that log each retry as a warning, each failed item as an error, and each success that
// needed a retry as information. A nil logger means slog.Default.
//
// Log never writes the item, nor its key, which is often the item itself. It cuts the user, password, query and
// fragment from each URL in an error's text. It does not remove other secrets from that text.
func Log(logger *slog.Logger) Hooks {
	write := func(ctx context.Context, level slog.Level, message string, e Event) {
		if l := cmp.Or(logger, slog.Default()); l.Enabled(ctx, level) {
			l.LogAttrs(ctx, level, message, attributes(e)...)
		}
	}
	return Hooks{
		OnRetry: func(ctx context.Context, e Event) error {
			write(ctx, slog.LevelWarn, "retrying", e)
			return nil
		},
		OnSuccess: func(ctx context.Context, e Event) {
			if e.Number > 1 {
				write(ctx, slog.LevelInfo, "succeeded after retrying", e)
			}
		},
		OnGiveUp: func(ctx context.Context, e Event) { write(ctx, slog.LevelError, "giving up", e) },
	}
}

func attributes(e Event) []slog.Attr {
	attrs := make([]slog.Attr, 0, 5)
	if e.Stage != "" {
		attrs = append(attrs, slog.String("stage", e.Stage))
	}
	attrs = append(attrs, slog.Int("attempt", e.Number), slog.Duration("elapsed", e.Elapsed))
	if e.Outcome == Pending {
		attrs = append(attrs, slog.Duration("delay", e.Delay))
	} else {
		attrs = append(attrs, slog.String("outcome", e.Outcome.String()))
	}
	if e.Err != nil {
		attrs = append(attrs, slog.String("error", redact.Text(e.Err)))
	}
	return attrs
}
