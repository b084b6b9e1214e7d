package natsretry

import (
	"context"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/internal/port"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// handler runs the stage of one session of Run, and is that stage's journal.
//
// Run is not a pipeline on Consume, because that could not keep three of its promises: to
// fetch only for its workers, to confirm an acknowledgement before the key's next call,
// and to give calls their Grace when the lease moves.
type handler struct {
	*session
	runner   *Runner
	stage    *messageStage
	uncalled atomic.Int64 // the messages in the stage that have had no call

	blockedBefore int // the messages that a group or a breaker held before the last fetch
}

// work runs a stage on a session's messages, until the session has stopped and holds nothing.
func (r *Runner) work(s *session) error {
	h := &handler{session: s, runner: r}
	c := r.config.Stage
	c.MaxPending, c.Journal = s.MaxPending, h
	h.stage = stage.Retry(h.call, c)
	r.replaceStage(h.stage)
	defer r.replaceStage(new(messageStage))
	defer s.cancel()
	// demand and MaxPending decide what is sent.
	p, err := port.Open(s.ctx, h.stage, port.Options{DefaultBreaker: true, NeverWait: true})
	if err != nil {
		return err
	}
	s.goroutines.Go(func() {
		s.feed(h.demand, func(d *delivery) {
			h.uncalled.Add(1)
			p.Send(d, nil)
		})
		p.Stop(context.Cause(s.ctx)) // The stage may not have seen the stop yet.
		h.handBackAllButRunning()
	})
	for results, _ := p.Receive(); len(results) > 0; { // Save has dealt with them.
		results, _ = p.Receive()
	}
	if s.ctx.Err() == nil { // The stage has stopped by itself, after a panic in Save.
		s.stop(h.stage.Err())
	}
	s.close()
	return s.err()
}

func (h *handler) demand() int {
	c := &h.runner.config.Stage
	if c.Priority != nil {
		return h.MaxPending // An urgent message can pass only those that are held with it.
	}
	unfed := int(h.unfed.Load()) // Read first, so that a message on its way in is not missed.
	stats, queued := h.stage.Stats(), int(h.uncalled.Load())
	// Messages that cannot be called now must not keep others out: another may be due, or
	// its group free, and only a new message can show that the held ones are at fault.
	if c.Gate == nil || !c.Gate.Paused() {
		queued = min(queued, stats.Runnable)
	}
	idle := stats.Workers - stats.Running
	if c.Adaptive {
		idle++ // The limit grows only while a message waits for it.
	}
	want := h.pace.demand(idle, unfed+queued, h.MaxPending)
	if want > 0 {
		// While all that comes is blocked, fetches double, to get past a long run of such messages.
		blocked := stats.Ready - stats.Runnable
		want, h.blockedBefore = max(want, 2*(blocked-h.blockedBefore)), blocked
	}
	return want
}

// handBackAllButRunning follows a stop. Save hears of those messages only when a worker
// is free, which may be after Grace.
func (h *handler) handBackAllButRunning() {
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
	defer h.changed.Wake()
	defer h.pace.used.Add(1)
	if d.unfit != nil {
		return struct{}{}, d.unfit
	}
	if d.calls == 0 {
		h.uncalled.Add(-1)
	}
	d.calls++
	if h.lease != nil && h.runner.config.Stage.Grace > 0 { // Grace must not outlast the lease.
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(h.lease.valid, cancel)()
	}
	return struct{}{}, h.runner.fn(ctx, m)
}

// Resume starts every message anew, since the server keeps no attempts.
func (h *handler) Resume(jetstream.Msg) stage.Progress { return stage.Progress{} }

// Save settles a message that has ended, before its key is freed. One that cannot
// be settled stays held, and is handed back when the session ends.
func (h *handler) Save(_ context.Context, status stage.Status[jetstream.Msg]) error {
	switch d := status.Input.(*delivery); {
	case status.State == stage.Running:
		h.checkLease()
	case port.Stopped(status.Outcome, status.Err):
		h.handBack(d)
	case status.State == stage.Done:
		if d.calls == 0 {
			h.uncalled.Add(-1)
		}
		var err error
		if status.Outcome.Failed() {
			err = h.deadLetters.write(h.ctx, d, pipeline.Failure{Err: status.Err, Attempts: d.calls, Outcome: status.Outcome})
		}
		if err == nil {
			err = h.ack(h.ctx, d)
		}
		if strategy.IsPermanent(err) {
			h.stop(err)
		}
	}
	return nil
}
