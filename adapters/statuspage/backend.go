package statuspage

import (
	"context"

	"github.com/retrypipe/retrypipe/internal/inspect"
	"github.com/retrypipe/retrypipe/stage"
)

// backend hides the differences between a stage and a store. The item that it passes
// to a function is valid only during that call.
type backend struct {
	Source
	// These are nil unless the source offers them.
	store    inspect.Store
	counter  counter
	controls controls
}

type counter interface{ Stats() stage.Stats }

type controls interface {
	RetryWhere(match func(stage.Status[any]) bool) int
	CancelWhere(match func(stage.Status[any]) bool) int
}

func backendOf(source Source) backend {
	b := backend{Source: source, store: inspect.StoreOf(source)}
	b.counter, _ = source.(counter)
	b.controls, _ = source.(controls)
	return b
}

func (b backend) hasStats() bool       { return b.store != nil || b.counter != nil }
func (b backend) hasActions() bool     { return b.store != nil || b.controls != nil }
func (b backend) hasDeadLetters() bool { return b.store != nil }

// figures may return valid figures beside an error, as for a stage that was stopped.
func (b backend) figures() (f inspect.Figures, err error) {
	if b.store != nil {
		return b.store.Figures()
	}
	if b.counter != nil {
		f.Stats = b.counter.Stats()
	}
	if s, ok := b.Source.(interface{ Err() error }); ok {
		err = s.Err()
	}
	return f, err
}

// each visits the pending items or the dead letters.
func (b backend) each(ctx context.Context, dead bool, visit func(*inspect.Item)) (err error) {
	var item inspect.Item
	if b.store == nil {
		for item.Status = range b.Scan() {
			if err := ctx.Err(); err != nil {
				return err
			}
			visit(&item)
		}
		return nil
	}
	list := b.store.Pending
	if dead {
		list = b.store.Dead
	}
	for item, err = range list(ctx) {
		if err != nil {
			return err
		}
		visit(&item)
	}
	return nil
}

// apply acts on the items that match accepts, and returns how many there were.
func (b backend) apply(ctx context.Context, a *action, match func(*inspect.Item) bool) (int, error) {
	if b.store == nil {
		var item inspect.Item
		return a.onStage(b.controls, func(status stage.Status[any]) bool {
			item.Status = status
			return match(&item)
		}), nil
	}
	var ids []uint64
	err := b.each(ctx, a.onStage == nil, func(item *inspect.Item) {
		if match(item) {
			ids = append(ids, item.ID)
		}
	})
	if err != nil {
		return 0, err
	}
	return a.onStore(b.store, ctx, ids...)
}
