package kafkaretry

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/retrypipe/retrypipe/pipeline"
)

// Consume returns the records of c.Topics that are assigned to this member of
// c.Group. Each run of the stream makes a client and joins the group. Before the
// sink returns, it commits, leaves the group and closes the client.
//
// The stream has no end of its own. Cancel the sink's context to stop at once, or
// use [pipeline.Stream.Until] to finish the records that were delivered.
func Consume(c Config) pipeline.Stream[*kgo.Record] {
	c = c.withDefaults()
	var running atomic.Bool
	return pipeline.PerRun(func() pipeline.Stream[*kgo.Record] {
		var m *member // nil until this run has a client
		run := func(ctx context.Context, yield func(*kgo.Record) bool) (err error) {
			if running.Swap(true) {
				return named(errors.New("this stream is already running; call Consume once for each member, or use pipeline.Fork"))
			}
			if m, err = newMember(ctx, c); err != nil {
				running.Store(false)
				return named(err)
			}
			return named(m.run(ctx, yield))
		}
		// MaxBytes needs no MaxWeight step, since the member counts each partition's bytes anyway.
		return pipeline.Generate(run).Ack(pipeline.Acks[*kgo.Record]{
			Context: recordContext,
			Done: func(_ context.Context, records []*kgo.Record) error {
				m.settle(records, true)
				return named(m.unreportedFailure())
			},
			Return: func(_ context.Context, records []*kgo.Record) error {
				m.settle(records, false)
				return nil
			},
			Close: func(ctx context.Context) error {
				if m == nil {
					return nil
				}
				defer running.Store(false)
				return named(m.close(ctx))
			},
		})
	})
}

// recordContext panics for a poison record. That makes the record a failure before any
// of the user's code sees it, and costs other records no step of their own.
func recordContext(r *kgo.Record) context.Context {
	e := entryOf(r)
	if e.poison {
		panic(named(fmt.Errorf("%v: %w", originOf(r), ErrPoison)))
	}
	return e.callContext()
}

// named puts the package's name before err, if there is one.
func named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("kafkaretry: %w", err)
}
