package natsretry

import (
	"context"
	"math/rand/v2"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/door"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// handler runs the stage of one session of Run, and is that stage's journal.
type handler struct {
	*session
	runner   *Runner
	stage    *stage.Stage[jetstream.Msg, struct{}]
	door     door.Door[jetstream.Msg, struct{}]
	pace     pace
	uncalled atomic.Int64 // the messages in the stage that have had no call

	heldBefore int // by a group or a breaker, before the last fetch
}

// work runs a stage on a session's messages, until the session has stopped and holds nothing.
func (r *Runner) work(s *session) (err error) {
	h := &handler{session: s, runner: r}
	c := r.config.Stage
	c.MaxPending = s.MaxPending
	h.stage = stage.Retry(h.call, c)
	r.replaceStage(h.stage)
	defer r.replaceStage(noStage())
	defer s.cancel()
	// OnRoom keeps Send from waiting. demand and MaxPending decide what is sent.
	h.door, err = door.Open(s.ctx, h.stage, door.Options[jetstream.Msg]{Journal: h, DefaultBreaker: true, OnRoom: func() {}})
	if err != nil {
		return err
	}
	s.start(h)
	h.handBackStopped()
	if s.ctx.Err() == nil { // The stage has stopped by itself, after a panic in Save.
		s.stop(h.stage.Err())
	}
	s.close()
	return s.err()
}

// handBackStopped reads the stage's results until it has ended. Save has settled the others.
func (h *handler) handBackStopped() {
	for results, _ := h.door.Receive(); len(results) > 0; results, _ = h.door.Receive() {
		for i := range results {
			if results[i].Cause == door.Stopped {
				h.handBack(results[i].Input.(*delivery))
			}
		}
	}
}

func (h *handler) demand() int {
	c, stats := &h.runner.config.Stage, h.stage.Stats()
	// Messages that a group or a breaker holds must not keep others out: another group
	// may be free, and only a new message can show that the held ones are at fault.
	queued := int(h.uncalled.Load())
	if c.Gate == nil || !c.Gate.Paused() {
		queued = max(queued-(stats.Ready-stats.Runnable), min(queued, stats.Runnable))
	}
	idle := stats.Workers - stats.Running
	if c.Adaptive {
		idle++ // The limit grows only while a message waits for it.
	}
	want := h.pace.demand(idle, queued, h.MaxPending)
	if want > 0 {
		// While all that comes is held, fetches double, to get past a long run of such messages.
		held := stats.Ready - stats.Runnable
		want, h.heldBefore = max(want, 2*(held-h.heldBefore)), held
	}
	return want
}

func (h *handler) receive(d *delivery) {
	d.suspect = h.isSuspect(d)
	h.uncalled.Add(1)
	h.door.Send(d, nil) // After a stop it stays held, for afterFetch.
}

// afterFetch hands back all but the running calls' messages. The results of the others
// come only when a worker is free, which may be after Grace.
func (h *handler) afterFetch() {
	h.door.Stop(context.Cause(h.ctx)) // The stage may not have seen the stop yet.
	running := map[jetstream.Msg]bool{}
	for _, item := range h.stage.Items() {
		running[item.Input] = true
	}
	for _, d := range h.held.all() {
		if !running[d] {
			h.handBack(d)
		}
	}
}

func (h *handler) call(ctx context.Context, m jetstream.Msg) (struct{}, error) {
	d := m.(*delivery)
	defer h.wakeFetcher()
	defer h.pace.used.Add(1)
	if d.calls == 0 {
		if err := h.checkPoison(d); err != nil {
			return struct{}{}, err
		}
		h.uncalled.Add(-1)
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

// Resume makes a suspect run alone, after a random wait. So with each delivery, the
// messages held with a poison message have an even chance of finishing before it.
func (h *handler) Resume(m jetstream.Msg, _ door.Tag) door.Progress {
	if !m.(*delivery).suspect {
		return door.Progress{}
	}
	now := alarm.OrReal(h.runner.config.Stage.Policy.Clock).Now()
	return door.Progress{Running: true, Due: now.Add(rand.N(prefetchTime))}
}

// Save settles a message that has ended, before its key is freed. One that cannot
// be settled stays held, and is handed back when the session ends.
func (h *handler) Save(_ context.Context, m jetstream.Msg, _ door.Tag, status door.Status) error {
	switch d := m.(*delivery); {
	case status.Step == door.Running:
		h.checkLease()
	case status.Step == door.Done && status.Cause != door.Stopped:
		if d.calls == 0 {
			h.uncalled.Add(-1)
		}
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
