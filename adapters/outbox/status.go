package outbox

import (
	"context"
	"errors"
	"hash/maphash"
	"iter"
	"time"

	"github.com/retrypipe/retrypipe/internal/inspect"
	"github.com/retrypipe/retrypipe/internal/store"
	"github.com/retrypipe/retrypipe/stage"
)

type handle = inspect.Handle

// source is an outbox as the status page sees it.
type source[T any] struct{ *Outbox[T] }

func (s source[T]) Figures() (inspect.Figures, error) {
	stored, err := s.Stats()
	s.mu.Lock()
	f, r := inspect.Figures{Stats: s.stageStats(), Dead: stored.Dead}, s.running
	s.mu.Unlock()
	f.Pending = stored.Pending
	if r == nil || err != nil {
		return f, err
	}
	f.Workers = max(f.Workers, 1) // A stream has no stage of its own.

	var down []string
	var longest time.Duration
	r.mu.Lock()
	for token, state := range r.states {
		if state.down {
			down, longest = append(down, token), max(longest, state.Down)
		}
	}
	r.mu.Unlock()
	waiting, held := s.store.Backlog(down)
	f.Waiting = min(f.Waiting+waiting, f.Pending)
	f.Held = min(f.Held+held, f.Pending)
	if held > 0 {
		f.OldestHeld = max(f.OldestHeld, longest)
	}
	return f, nil
}

func (s source[T]) Pending(ctx context.Context) iter.Seq2[inspect.Item, error] {
	return func(yield func(inspect.Item, error) bool) {
		x := s.newExplainer(ctx)
		list(ctx, s.Outbox, false, 0, func(row *store.Listed) inspect.Item {
			shown, notBefore := s.show(x.config, row)
			shown.State, shown.Hold = x.explain(&shown, notBefore)
			return shown
		})(yield)
	}
}

func (s source[T]) Dead(ctx context.Context) iter.Seq2[inspect.Item, error] {
	return list(ctx, s.Outbox, true, 0, func(row *store.Listed) inspect.Item {
		shown, _ := s.show(s.latestConfig(), row)
		shown.State = stage.Done
		return shown
	})
}

func (s source[T]) show(c *stage.Config[T], row *store.Listed) (shown inspect.Item, notBefore time.Time) {
	item, decoded, traits := s.examine(c, row)
	shown.ID, shown.Progress, shown.Outcome, shown.Ended = row.ID, row.Progress, row.Outcome, row.Ended
	shown.Key, shown.Group, shown.Priority, shown.Deadline = traits.Key, traits.Group, traits.Priority, traits.Deadline
	if decoded {
		shown.Input = item
	}
	if row.Err != "" {
		shown.Err = errors.New(row.Err)
	}
	return shown, traits.NotBefore
}

// explainer says why pending items are not running. It must see them in the order of their IDs.
type explainer[T any] struct {
	config       *stage.Config[T]
	now          time.Time
	keysPerGroup bool
	seed         maphash.Seed
	seenKeys     map[uint64]struct{}

	// These are of the run in this process, if there is one.
	calling   map[uint64]bool
	hints     map[string]time.Time  // by a group's token
	stageHold map[string]stage.Hold // by group: what holds its items in the stage
}

func (s source[T]) newExplainer(ctx context.Context) *explainer[T] {
	x := &explainer[T]{
		config: s.latestConfig(), now: s.now(), keysPerGroup: s.putWith != nil,
		seed: maphash.MakeSeed(), seenKeys: map[uint64]struct{}{}, stageHold: map[string]stage.Hold{},
	}
	var current *stage.Stage[T, struct{}]
	calls, hints := map[uint64]bool{}, map[string]time.Time{}
	answered := s.inRun(ctx, func(r *run[T]) {
		current = r.stage
		for id, d := range r.taken {
			calls[id] = d.state == calling
		}
		for token, state := range r.states {
			hints[token] = state.HintEnd
		}
	})
	if !answered {
		return x
	}
	x.calling, x.hints = calls, hints
	if current != nil {
		for status := range current.Scan() {
			if status.State == stage.Ready && status.Hold != stage.NotHeld {
				x.stageHold[status.Group] = status.Hold
			}
		}
	}
	return x
}

// explain also adds the waits that are not stored with the item to its progress.
func (x *explainer[T]) explain(it *inspect.Item, notBefore time.Time) (stage.State, stage.Hold) {
	behind := false
	if it.Key != "" || x.config.Ordered {
		var name [2]string
		if !x.config.Ordered {
			name[0] = it.Key
		}
		if x.keysPerGroup {
			name[1] = it.Group
		}
		key := maphash.Comparable(x.seed, name)
		_, behind = x.seenKeys[key]
		x.seenKeys[key] = struct{}{}
	}
	p := &it.Progress
	p.Running = x.calling[it.ID]
	switch {
	case p.Running:
		return stage.Running, stage.NotHeld
	case p.NotBefore.After(x.now):
		return stage.Waiting, stage.HeldByHint
	case notBefore.After(x.now) && !behind:
		p.Due = notBefore
		return stage.Waiting, stage.HeldByNotBefore
	case p.Due.After(x.now) && p.Attempts == 0 && !p.Began.IsZero():
		return stage.Waiting, stage.HeldByAgain
	case p.Due.After(x.now):
		return stage.Waiting, stage.NotHeld
	case behind:
		return stage.Queued, stage.HeldByKey
	case len(x.hints) > 0 && x.hints[store.Token(it.Group)].After(x.now):
		p.NotBefore = x.hints[store.Token(it.Group)]
		return stage.Ready, stage.HeldByHint
	}
	return stage.Ready, x.stageHold[it.Group]
}
