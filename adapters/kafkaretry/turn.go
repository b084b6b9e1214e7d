package kafkaretry

import "context"

// A turn is a lock whose holder can be interrupted. It is not a mutex, because
// waiting for one would stop the clock of a synctest bubble.
type turn struct {
	taken  chan struct{}
	holder chan context.CancelFunc
}

func newTurn() turn { return turn{make(chan struct{}, 1), make(chan context.CancelFunc, 1)} }

// take runs work in its turn, unless ctx ends first.
func (t turn) take(ctx context.Context, work func(context.Context) error) error {
	select {
	case t.taken <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	t.holder <- cancel
	err := work(ctx)
	select {
	case <-t.holder:
	default:
	}
	<-t.taken
	return err
}

// interrupt ends the context of the work that has the turn, and runs next after it.
func (t turn) interrupt(next func()) {
	for {
		select {
		case cancel := <-t.holder:
			cancel()
		case t.taken <- struct{}{}:
			next()
			<-t.taken
			return
		}
	}
}
