package natsretry

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// handler is the stage of one session of Run, and that stage's journal.
type handler struct {
	*session
	runner *runner
	stage  *stage.Stage[jetstream.Msg, struct{}]
	in     chan jetstream.Msg

	pace      pace
	unstarted atomic.Int64 // messages in the stage that have had no call
	calling   atomic.Int64
}

// work runs a stage on a session's messages, until the session has stopped and holds nothing.
func (r *runner) work(s *session) error {
	h := &handler{session: s, runner: r, in: make(chan jetstream.Msg, s.MaxPending)}
	c := r.config.Stage
	c.MaxPending, c.Journal = s.MaxPending, h
	h.stage = stage.Retry(h.call, c)
	results, err := h.stage.Start(s.ctx, h.in)
	if err != nil {
		s.stop(err)
	}
	handedBack := make(chan struct{})
	go func() {
		defer close(handedBack)
		s.fetchAll(h)
		for _, d := range s.held.all() {
			if !d.busy.Load() {
				s.handBack(d)
			}
		}
	}()
	if err == nil {
		for result := range results {
			if result.Outcome == hooks.Canceled {
				s.handBack(result.Input.(*delivery))
			}
		}
	}
	<-handedBack
	s.close()
	return s.err()
}

func (h *handler) demand() int {
	c, queued := &h.runner.config.Stage, int(h.unstarted.Load())
	if c.Group.Of != nil {
		stats := h.stage.Stats()
		queued = max(queued-(stats.Ready-stats.Runnable), stats.Runnable)
	}
	return h.pace.demand(max(c.Workers, 1)-int(h.calling.Load()), queued, h.MaxPending)
}

func (h *handler) receive(d *delivery) {
	d.suspect = h.isSuspect(d)
	h.unstarted.Add(1)
	select {
	case h.in <- d:
	case <-h.ctx.Done():
	}
}

// markStarted notes that the stage has come to a message.
func (h *handler) markStarted(d *delivery) {
	if !d.started {
		d.started = true
		h.unstarted.Add(-1)
	}
}

func (h *handler) call(ctx context.Context, m jetstream.Msg) (struct{}, error) {
	d := m.(*delivery)
	h.calling.Add(1)
	defer func() {
		h.calling.Add(-1)
		h.pace.used.Add(1)
		h.wakeFetcher()
	}()
	h.markStarted(d)
	if err := h.checkPoison(d); err != nil {
		return struct{}{}, err
	}
	d.calls++
	if h.lease != nil && h.runner.config.Stage.Grace > 0 { // Grace must not outlast the lease.
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		stop := context.AfterFunc(h.lease.valid, cancel)
		defer stop()
	}
	return struct{}{}, h.runner.fn(ctx, m)
}

// checkPoison returns a permanent error for the first message of a Run that is over MaxDeliveries.
func (h *handler) checkPoison(d *delivery) error {
	if d.calls > 0 || h.runner.poisonCaught.Load() || !h.deliveredOver(d, h.maxDeliveries) {
		return nil
	}
	h.inspect(h.ctx, requestTimeout) // A graceful stop may have been recorded since the last look.
	if !h.deliveredOver(d, h.maxDeliveries) {
		return nil
	}
	caughtBefore := h.runner.poisonCaught.Swap(true)
	if caughtBefore {
		return nil
	}
	return strategy.Permanent(fmt.Errorf("%w: %d, and MaxDeliveries is %d", ErrMaxDeliveries, d.meta.NumDelivered, h.maxDeliveries))
}

// Resume makes a suspect run alone, after a random wait. So with each delivery, the
// messages held with a poison message have an even chance of finishing before it.
func (h *handler) Resume(m jetstream.Msg) stage.Progress {
	if !m.(*delivery).suspect {
		return stage.Progress{}
	}
	now := time.Now
	if c := h.runner.config.Stage.Policy.Clock; c != nil {
		now = c.Now
	}
	return stage.Progress{Running: true, Due: now().Add(rand.N(prefetchTime))}
}

// Save settles a message that has ended, before its key is freed. One that cannot
// be settled stays held, and is handed back when the session ends.
func (h *handler) Save(_ context.Context, status stage.Status[jetstream.Msg]) error {
	d := status.Input.(*delivery)
	d.busy.Store(status.State != stage.Waiting)
	switch {
	case status.State == stage.Running && h.lease != nil:
		h.checkLease()
	case status.State == stage.Done && status.Outcome != hooks.Canceled:
		h.markStarted(d)
		err := h.settle(d, status.Outcome, status.Err)
		if strategy.IsPermanent(err) {
			h.stop(err)
		}
	}
	return nil
}

func (h *handler) settle(d *delivery, outcome hooks.Outcome, cause error) error {
	if outcome.Failed() {
		if err := h.deadLetters.write(h.ctx, d, pipeline.Failure{Err: cause, Attempts: d.calls, Outcome: outcome}); err != nil {
			return err
		}
	}
	if h.lease == nil && !d.suspect {
		h.ack(d)
		return nil
	}
	// If this one came again, it would land after later ones of its key, or stay a suspect.
	if err := h.retryRequest(h.ctx, "an acknowledgement", d.confirmAck); err != nil {
		return err
	}
	h.release(d)
	return nil
}
