package natsretry

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/pipeline"
)

// Consume returns a consumer's messages as the source of a pipeline. A message is
// acknowledged once it is finished, as [pipeline.Stream.Ack] defines that, and handed
// back if the pipeline stops first. So no step should acknowledge it.
//
// The stream ends only with the pipeline's context, or with [pipeline.Stream.Until].
// It stops the pipeline for the errors that [Run] returns.
func Consume(js jetstream.JetStream, c SourceConfig) pipeline.Stream[jetstream.Msg] {
	c.MaxBytes = cmp.Or(c.MaxBytes, defaultMaxBytes)
	messages := pipeline.Generate(func(ctx context.Context, yield func(jetstream.Msg) bool) error {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		from := &source{SourceConfig: c, js: js, names: settingNames{config: "SourceConfig", exclusive: "Exclusive", maxPending: "MaxPending"}}
		return from.serve(ctx, func(s *session) error {
			return newFeeder(ctx, s).feed(ctx, func(d *delivery) {
				wantsMore := yield(d)
				if !wantsMore {
					stop()
				}
			})
		})
	})
	messages = messages.Ack(pipeline.Acks[jetstream.Msg]{
		Done:    acknowledge,
		Return:  handBack,
		Context: func(m jetstream.Msg) context.Context { return m.(*delivery).feeder.usable },
	}).MaxWeight(max(c.MaxBytes, 1), func(m jetstream.Msg) int { return m.(*delivery).size }) // The source refuses a negative limit.
	return pipeline.Parse(messages, failPoison)
}

func failPoison(m jetstream.Msg) ([]jetstream.Msg, error) {
	d := m.(*delivery)
	d.self[0] = m
	return d.self[:], d.poison
}

// feeder gives the messages of one session to a pipeline.
type feeder struct {
	*session
	queue    chan *delivery // fetched, and not yet in the pipeline
	pace     pace
	order    *ackOrder // empty unless the source is exclusive
	suspects suspectGroups

	// usable is the context of the messages. When it ends, the pipeline drops them.
	usable context.Context
	drop   context.CancelFunc

	// users counts the messages in the pipeline, and feed while it runs. The last to
	// leave closes the session, which may be long after a stop, within Grace.
	users  atomic.Int64
	closed chan struct{}
}

func newFeeder(ctx context.Context, s *session) *feeder {
	f := &feeder{session: s, queue: make(chan *delivery, s.MaxPending), order: newAckOrder(&s.SourceConfig), closed: make(chan struct{})}
	f.usable, f.drop = context.WithCancel(context.WithoutCancel(ctx))
	f.users.Store(1)
	f.suspects.left = make(chan struct{}, 1)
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

// feed yields messages until the session stops, and returns the reason. If that is a
// lost lease, it waits until the pipeline has none of them left, or ctx ends.
func (f *feeder) feed(ctx context.Context, yield func(*delivery)) error {
	f.yieldAll(yield)
	if f.lostLease() {
		select {
		case <-f.closed:
		case <-ctx.Done():
		}
	}
	return f.err()
}

func (f *feeder) yieldAll(yield func(*delivery)) {
	f.start(f)
	var unused []*delivery
	defer func() { // Also after a panic in Key.
		f.cancel()
		for d := range f.queue {
			unused = append(unused, d)
		}
		for _, d := range unused {
			f.handBack(d)
		}
		f.leave(1)
	}()
	for d := range f.queue {
		if d.suspect {
			f.awaitGroup()
			d.poison = f.checkPoison(d)
		}
		if f.ctx.Err() != nil {
			unused = append(unused, d)
			return
		}
		if f.Exclusive {
			f.order.add(d, f.keyOf(d))
		}
		f.users.Add(1)
		yield(d)
		f.pace.used.Add(1)
		f.wakeFetcher()
	}
}

func (f *feeder) keyOf(d *delivery) string {
	if f.Key == nil {
		return d.Subject()
	}
	return f.Key(d)
}

func (f *feeder) demand() int { return f.pace.demand(1, len(f.queue), f.MaxPending) }

func (f *feeder) receive(d *delivery) {
	d.feeder, d.suspect = f, f.isSuspect(d)
	f.queue <- d
}

func (f *feeder) afterFetch() { close(f.queue) }

func (f *feeder) leave(users int) {
	left := f.users.Add(-int64(users))
	wake(f.suspects.left)
	if left == 0 {
		f.close()
		f.drop()
		close(f.closed)
	}
}

func acknowledge(ctx context.Context, finished []jetstream.Msg) error {
	f := finished[0].(*delivery).feeder // A session's messages have all left before the next session begins.
	defer f.leave(len(finished))
	if f.Exclusive {
		f.ackConfirmed(ctx, f.order.finish(finished))
		return nil
	}
	var suspects []*delivery
	for _, m := range finished {
		if d := m.(*delivery); d.suspect { // The next crash must not lose its acknowledgement.
			suspects = append(suspects, d)
		} else {
			f.ack(d)
		}
	}
	f.ackConfirmed(ctx, suspects)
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
