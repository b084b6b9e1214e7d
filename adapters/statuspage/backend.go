package statuspage

import (
	"context"
	"fmt"

	"github.com/retrypipe/retrypipe/internal/inspect"
	"github.com/retrypipe/retrypipe/stage"
)

// backend hides the differences between a stage and a store. The item that it passes
// to a function is valid only during that call.
type backend interface {
	keepsDeadLetters() bool
	// figures may return valid figures beside an error, as for a stage that was stopped.
	figures() (inspect.Figures, error)
	// scan visits the pending items or the dead letters.
	scan(ctx context.Context, dead bool, visit func(*inspect.Item)) error
	// apply acts on the items that match accepts, and returns how many there were.
	apply(ctx context.Context, a *action, match func(*inspect.Item) bool) (int, error)
}

func backendOf(name string, source Source) backend {
	if store := inspect.StoreOf(source); store != nil {
		return storeBackend{store}
	}
	if s, ok := source.(inspect.Stage); ok {
		return stageBackend{s}
	}
	panic(fmt.Sprintf("statuspage: source %q is %T; it must be an outbox, or have a stage's Stats, Scan, RetryWhere and CancelWhere", name, source))
}

type stageBackend struct{ stage inspect.Stage }

func (stageBackend) keepsDeadLetters() bool { return false }

func (b stageBackend) figures() (inspect.Figures, error) {
	figures := inspect.Figures{Stats: b.stage.Stats()}
	if s, ok := b.stage.(interface{ Err() error }); ok {
		return figures, s.Err()
	}
	return figures, nil
}

func (b stageBackend) scan(ctx context.Context, _ bool, visit func(*inspect.Item)) error {
	var item inspect.Item
	for item.Status = range b.stage.Scan() {
		visit(&item)
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

func (b stageBackend) apply(_ context.Context, a *action, match func(*inspect.Item) bool) (int, error) {
	var item inspect.Item
	return a.onStage(b.stage, func(status stage.Status[any]) bool {
		item.Status = status
		return match(&item)
	}), nil
}

type storeBackend struct{ store inspect.Store }

func (storeBackend) keepsDeadLetters() bool { return true }

func (b storeBackend) figures() (inspect.Figures, error) { return b.store.Figures() }

func (b storeBackend) scan(ctx context.Context, dead bool, visit func(*inspect.Item)) error {
	list := b.store.Pending
	if dead {
		list = b.store.Dead
	}
	var item inspect.Item
	for next, err := range list(ctx) {
		if err != nil {
			return err
		}
		item = next
		visit(&item)
	}
	return nil
}

func (b storeBackend) apply(ctx context.Context, a *action, match func(*inspect.Item) bool) (int, error) {
	var ids []uint64
	err := b.scan(ctx, a.onDeadLetters(), func(item *inspect.Item) {
		if match(item) {
			ids = append(ids, item.ID)
		}
	})
	if err != nil {
		return 0, err
	}
	// A viewer who closes the tab must not leave the action half done.
	return a.onStore(b.store, context.WithoutCancel(ctx), ids...)
}
