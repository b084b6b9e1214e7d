package outbox

import (
	"context"
	"errors"
	"hash/maphash"
	"iter"
	"time"

	"github.com/retrypipe/retrypipe/internal/inspect"
	"github.com/retrypipe/retrypipe/stage"
)

type handle = inspect.Handle

// store is an outbox as the status page sees it.
type store[T any] struct{ *Outbox[T] }

func (s store[T]) Figures() (inspect.Figures, error) {
	stored, err := s.Stats()
	if damage := s.writer.file.damage.Load(); err == nil && damage != nil {
		err = s.named(*damage)
	}
	figures := inspect.Figures{Stats: s.Stage().Stats(), Dead: stored.Dead}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		figures.Workers = max(figures.Workers, 1) // A stream has no stage of its own.
	}
	return figures, err
}

func (s store[T]) Pending(ctx context.Context) iter.Seq2[inspect.Item, error] {
	return func(yield func(inspect.Item, error) bool) {
		x := s.newExplainer()
		for it, err := range s.Items(ctx, Filter{}) {
			shown := inspect.Item{ID: it.ID, Status: stage.Status[any]{
				Progress: it.Progress, Key: it.Key, Group: it.Group, Err: errorOf(it.Err),
			}}
			if it.Decoded {
				shown.Input = it.Item
			}
			shown.State, shown.Hold = x.explain(&it)
			if !yield(shown, err) {
				return
			}
		}
	}
}

func (s store[T]) Dead(ctx context.Context) iter.Seq2[inspect.Item, error] {
	return func(yield func(inspect.Item, error) bool) {
		c := s.latestConfig()
		for l, err := range s.DeadLetters(ctx) {
			shown := inspect.Item{ID: l.ID, Ended: l.Time, Status: stage.Status[any]{
				State: stage.Done, Outcome: l.Outcome, Err: errorOf(l.Err), Progress: stage.Progress{Attempts: l.Attempts},
			}}
			if l.Decoded {
				shown.Input = l.Item
				shown.Key, shown.Group, _ = names(c, l.Item) // A panic may be why it is dead.
			}
			if !yield(shown, err) {
				return
			}
		}
	}
}

func errorOf(text string) error {
	if text == "" {
		return nil
	}
	return errors.New(text)
}

// explainer says why pending items are not running. It must see them in the order of their IDs.
type explainer[T any] struct {
	config    *stage.Config[T]
	now       time.Time
	running   bool
	seed      maphash.Seed
	seenKeys  map[uint64]struct{}
	stageHold map[string]stage.Hold // by group: what holds its items in the stage
	hinted    map[string]bool       // by a group's token
}

func (s store[T]) newExplainer() *explainer[T] {
	x := &explainer[T]{
		config: s.latestConfig(), now: s.now(), hinted: map[string]bool{},
		seed: maphash.MakeSeed(), seenKeys: map[uint64]struct{}{}, stageHold: map[string]stage.Hold{},
	}
	_ = s.writer.file.view(func(t *txn) { // The listing reports its error.
		for group, hint := range t.progressUnder(holds, "") {
			x.hinted[group] = x.config.Group.Of != nil && hint.at(x.now).wait > 0
		}
	})
	if current := s.totals.currentStage(); current != nil {
		x.running = true
		for status := range current.Scan() {
			if status.State == stage.Ready && status.Hold != stage.NotHeld {
				x.stageHold[status.Group] = status.Hold
			}
		}
	}
	return x
}

func (x *explainer[T]) explain(it *Item[T]) (stage.State, stage.Hold) {
	behind := false
	if it.Key != "" || x.config.Ordered {
		var key uint64
		if !x.config.Ordered {
			key = maphash.String(x.seed, it.Key)
		}
		_, behind = x.seenKeys[key]
		x.seenKeys[key] = struct{}{}
	}
	switch p := &it.Progress; {
	case p.Running && x.running:
		return stage.Running, stage.NotHeld
	case p.NotBefore.After(x.now):
		return stage.Waiting, stage.HeldByHint
	case p.Due.After(x.now):
		return stage.Waiting, stage.NotHeld
	case behind:
		return stage.Queued, stage.HeldByKey
	case len(x.hinted) > 0 && x.hinted[token(it.Group)]:
		return stage.Ready, stage.HeldByHint
	case x.stageHold[it.Group] == stage.NotHeld && x.running && x.config.Group.Every > 0:
		return stage.Ready, stage.HeldByGroup
	}
	return stage.Ready, x.stageHold[it.Group]
}
