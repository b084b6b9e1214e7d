package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// An edit is the whole text of a document, so a newer one makes an older one needless.
type edit struct {
	doc, text string
	version   int
}

// A saver saves edits in the background. Its methods are for one goroutine,
// such as an editor's event loop.
type saver struct {
	clock   clock.Clock
	network stage.Gate
	stage   *stage.Stage[edit, struct{}]
	cancel  context.CancelFunc
	drained chan struct{}
	latest  map[string]edit

	mu    sync.Mutex
	ended map[string]stage.Result[edit, struct{}] // each document's newest edit that has ended
}

// newSaver returns a running saver, which calls report for each edit that it gives up on.
func newSaver(clk clock.Clock, save func(context.Context, edit) error, report func(edit, error)) (*saver, error) {
	s := &saver{
		clock:   clk,
		drained: make(chan struct{}),
		latest:  map[string]edit{},
		ended:   map[string]stage.Result[edit, struct{}]{},
	}
	s.stage = stage.Retry(func(ctx context.Context, e edit) (struct{}, error) {
		return struct{}{}, save(ctx, e)
	}, stage.Config[edit]{
		Name:    "autosave",
		Workers: 4,
		Key:     func(e edit) string { return e.doc },
		Dedupe:  true,
		Gate:    &s.network,
		Policy: stage.Policy{
			MaxAttempts:    5,
			Backoff:        strategy.Exponential(10 * time.Second).Max(time.Minute),
			AttemptTimeout: 30 * time.Second,
			Clock:          clk,
			Hooks: hooks.Hooks{
				OnGiveUp: func(_ context.Context, e hooks.Event) { report(e.Item.(edit), e.Err) },
			},
		},
	})
	ctx, cancel := context.WithCancel(context.Background())
	results, err := s.stage.Start(ctx, make(chan edit)) // Edits come by Submit.
	if err != nil {
		cancel()
		return nil, err
	}
	s.cancel = cancel
	go s.record(results)
	return s, nil
}

func (s *saver) record(results <-chan stage.Result[edit, struct{}]) {
	defer close(s.drained)
	for r := range results {
		s.mu.Lock()
		if r.Input.version > s.ended[r.Input.doc].Input.version {
			s.ended[r.Input.doc] = r
		}
		s.mu.Unlock()
	}
}

// edit replaces the text of doc. Unlike a send on the channel, Submit returns only when
// the stage has the edit, so a RetryNow or a status that follows is sure to find it.
func (s *saver) edit(doc, text string) {
	s.latest[doc] = edit{doc, text, s.latest[doc].version + 1}
	_ = s.stage.Submit(context.Background(), s.latest[doc]) // It fails only after close, which returns the edit.
}

// offline holds every edit, and spends none of its attempts.
func (s *saver) offline() { s.network.Pause() }

// online saves what was held, without waiting out delays from before the outage.
func (s *saver) online() {
	s.stage.RetryAll()
	s.network.Resume()
}

// retryNow cuts doc's wait short, or starts again if the saver gave up on it.
func (s *saver) retryNow(doc string) {
	if s.result(doc).Outcome.Failed() {
		s.edit(doc, s.latest[doc].text)
	}
	s.stage.RetryNow(doc)
}

// result returns how doc's latest edit ended. Until it has, the outcome is Pending.
func (s *saver) result(doc string) (r stage.Result[edit, struct{}]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended[doc].Input == s.latest[doc] {
		r = s.ended[doc]
	}
	return r
}

// status returns the line to show beside an edited document.
func (s *saver) status(doc string) string {
	switch r := s.result(doc); {
	case r.Outcome == hooks.Succeeded:
		return "saved"
	case r.Err != nil:
		return "not saved: " + r.Err.Error()
	case s.network.Paused():
		return "offline, will save later"
	}
	for _, item := range s.stage.Items() {
		if item.Input.doc == doc && item.State == stage.Waiting {
			return fmt.Sprint("retrying in ", s.clock.Until(item.Progress.Due).Round(time.Second))
		}
	}
	return "saving"
}

// close stops the saver, and returns the edits that are not saved, for the editor to keep.
func (s *saver) close() (unsaved []edit) {
	s.cancel()
	<-s.drained
	for doc, e := range s.latest {
		if s.result(doc).Outcome != hooks.Succeeded {
			unsaved = append(unsaved, e)
		}
	}
	return unsaved
}
