package natsretry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/strategy"
)

// recheckAfter is how long the settings of the dead letters' stream are trusted.
const recheckAfter = time.Second

// DeadLetters returns a function for [pipeline.Stream.DeadLetters], in a pipeline that
// starts with [Consume]. For each failure it publishes the messages that the item was
// made from to subject, as [Run] does to DeadSubject, and waits until they are stored.
//
// It returns an error, which stops the pipeline and loses nothing, if the subject's
// stream would not keep a letter or refuses one, or if the item came from another source.
func DeadLetters(js jetstream.JetStream, subject string) func(context.Context, pipeline.Failure) error {
	w := &letterWriter{js: js, subject: subject, setting: "the subject"}
	return func(ctx context.Context, f pipeline.Failure) error {
		if err := w.writeOrigins(ctx, f); err != nil {
			return fmt.Errorf("natsretry: DeadLetters: %w", err)
		}
		return nil
	}
}

// letterWriter publishes dead letters to one subject.
type letterWriter struct {
	js      jetstream.JetStream
	subject string
	setting string // what the user calls the subject
	stream  atomic.Pointer[checkedStream]
}

// checkedStream is the stream that stores the subject, and was found to keep its letters.
type checkedStream struct {
	config  *jetstream.StreamConfig
	checked time.Time
}

// checkStream looks at the subject's stream, unless it has just done so.
func (w *letterWriter) checkStream(ctx context.Context) error {
	if last := w.stream.Load(); last != nil && time.Since(last.checked) < recheckAfter {
		return nil
	}
	now := time.Now()
	config, err := openDeadStream(ctx, w.js, w.subject)
	if err == nil {
		w.stream.Store(&checkedStream{config, now})
	}
	return err
}

func (w *letterWriter) writeOrigins(ctx context.Context, f pipeline.Failure) error {
	switch {
	case w.js == nil:
		return errors.New("js is nil")
	case !literal(w.subject):
		return fmt.Errorf("the subject is %q; it must be a subject without wildcards", w.subject)
	case len(f.Origins) == 0:
		return fmt.Errorf("an item that failed in %q was not made from a message of Consume", f.Stage)
	}
	for _, origin := range f.Origins {
		d, ok := origin.(*delivery)
		if !ok {
			return fmt.Errorf("an item that failed in %q was made from a %T, not from a message of Consume", f.Stage, origin)
		}
		if err := w.write(ctx, d, f); err != nil {
			return err
		}
	}
	return nil
}

// write returns nil once the server has stored the dead letter of d. It tries until
// ctx ends, unless the error is permanent.
func (w *letterWriter) write(ctx context.Context, d *delivery, why pipeline.Failure) error {
	var parts []*nats.Msg // those that are not stored yet
	err := d.session.retryRequest(ctx, "a dead letter", func(ctx context.Context) error {
		// Each try looks, since a stream that is gone, or no longer confirms, is as silent as one that is electing a leader.
		err := w.checkStream(ctx)
		if err == nil && parts == nil {
			parts, err = w.compose(d, why)
		}
		for err == nil && len(parts) > 0 {
			if _, err = w.js.PublishMsg(ctx, parts[0], jetstream.WithRetryAttempts(0)); err == nil {
				parts = parts[1:]
			}
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("message %d cannot be published to %s %q: %w", d.meta.Sequence.Stream, w.setting, w.subject, err)
	}
	d.letters.Add(1)
	return nil
}

// compose returns the parts of a letter, or a permanent error.
func (w *letterWriter) compose(d *delivery, why pipeline.Failure) ([]*nats.Msg, error) {
	limit := int(w.js.Conn().MaxPayload())
	if size := w.stream.Load().config.MaxMsgSize; size > 0 {
		limit = min(limit, int(size))
	}
	parts, err := letter(w.subject, d, why, limit)
	return parts, strategy.Permanent(cmp.Or(d.session.checkLetters(w, d.session.settings()), err))
}
