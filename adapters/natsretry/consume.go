package natsretry

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/internal/guard"
	"github.com/retrypipe/retrypipe/internal/wakeup"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

// Consume returns a consumer's messages as the source of a pipeline. A message is
// acknowledged once it is finished, as [pipeline.Stream.Ack] defines that, and handed
// back if the pipeline stops first. So no step should acknowledge it.
//
// The stream ends only with the pipeline's context, or with [pipeline.Stream.Until].
// It stops the pipeline for the errors that [Run] returns.
func Consume(js jetstream.JetStream, c SourceConfig) pipeline.Stream[jetstream.Msg] {
	messages := pipeline.Generate(func(ctx context.Context, yield func(jetstream.Msg) bool) error {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		from := &source{SourceConfig: c, js: js, names: settingNames{config: "SourceConfig", exclusive: "Exclusive", maxPending: "MaxPending"}}
		return from.serve(ctx, func(s *session) error {
			f := newFeeder(ctx, s)
			f.yieldAll(yield, stop)
			if errors.Is(s.err(), errLeaseLost) {
				f.closed.Wait(ctx, nil) // The next session must not begin while the pipeline has a message of this one.
			}
			return s.err()
		})
	})
	messages = messages.Ack(pipeline.Acks[jetstream.Msg]{
		Done:    acknowledge,
		Return:  handBack,
		Context: func(m jetstream.Msg) context.Context { return m.(*delivery).feeder.usable },
	})
	return pipeline.Parse(messages, failIfUnfit)
}

// failIfUnfit fails a poison message, and one for which Key has panicked.
func failIfUnfit(m jetstream.Msg) ([]jetstream.Msg, error) {
	d := m.(*delivery)
	d.self[0] = m
	return d.self[:], d.unfit
}

// feeder gives the messages of one session to a pipeline.
type feeder struct {
	*session
	order ackOrder // empty unless the source is exclusive
	// ackErr is from an acknowledgement that was not confirmed, after which no other may be
	// sent. Only acknowledge uses it, whose calls do not overlap.
	ackErr error

	// usable is the context of the messages. When it ends, the pipeline drops them.
	usable context.Context
	drop   context.CancelFunc

	// users counts the messages in the pipeline, and yieldAll while it runs. The last to
	// leave closes the session, which may be long after a stop, within Grace.
	users  atomic.Int64
	closed wakeup.Signal
}

func newFeeder(ctx context.Context, s *session) *feeder {
	f := &feeder{session: s, closed: wakeup.New()}
	f.order = ackOrder{limits: &s.SourceConfig, advanced: wakeup.New(), queues: map[string]keyQueue{}}
	f.usable, f.drop = context.WithCancel(context.WithoutCancel(ctx))
	f.users.Store(1)
	context.AfterFunc(s.ctx, func() {
		if ctx.Err() == nil { // Otherwise the pipeline is stopping, and its calls keep their Grace.
			f.drop()
		}
	})
	if s.lease != nil {
		context.AfterFunc(s.lease.valid, f.drop)
	}
	return f
}

// yieldAll yields messages until the session stops. If the pipeline wants no more, it calls stop.
func (f *feeder) yieldAll(yield func(jetstream.Msg) bool, stop func()) {
	defer f.leave(1)
	demand := func() int { return f.pace.demand(1, int(f.unfed.Load()), f.MaxPending) }
	f.feed(demand, func(d *delivery) {
		d.feeder = f
		f.setKey(d)
		f.order.add(f.ctx, d)
		f.users.Add(1)
		if !yield(d) {
			stop()
		}
		f.pace.used.Add(1)
		f.changed.Wake()
	})
}

func (f *feeder) setKey(d *delivery) {
	if f.Key != nil {
		if panicked := guard.Try(func() { d.key = f.Key(d) }); panicked != nil {
			d.unfit = (*stage.PanicError)(panicked)
		}
	} else if f.Exclusive {
		d.key = d.Subject()
	}
}

func (f *feeder) leave(users int) {
	if f.users.Add(-int64(users)) == 0 {
		f.close()
		f.drop()
		f.closed.Wake()
	}
}

func acknowledge(ctx context.Context, finished []jetstream.Msg) error {
	f := finished[0].(*delivery).feeder // A session's messages have all left before the next session begins.
	defer f.leave(len(finished))
	ready := make([]*delivery, 0, len(finished))
	for _, m := range finished {
		ready = f.order.finish(m.(*delivery), ready)
	}
	if f.ackErr == nil {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(f.usable, cancel)()
		f.ackErr = f.ack(ctx, ready...) // It fails only when the session or the pipeline stops, or the connection is closed.
	}
	return nil
}

func handBack(_ context.Context, cutOff []jetstream.Msg) error {
	for _, m := range cutOff {
		d := m.(*delivery)
		d.feeder.handBack(d)
		d.feeder.leave(1)
	}
	return nil
}
