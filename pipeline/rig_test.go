package pipeline_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

// log notes what happens to values, as "done 7 at 1s". It needs virtual time.
type log struct {
	began  time.Time
	mu     sync.Mutex
	events []string
}

func newLog() *log { return &log{began: time.Now()} }

func (l *log) note(what string, values ...int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, value := range values {
		l.events = append(l.events, fmt.Sprint(what, " ", value, " at ", time.Since(l.began)))
	}
	return nil
}

func (l *log) acks() pipeline.Acks[int] {
	return pipeline.Acks[int]{
		Done:   func(ctx context.Context, values []int) error { return l.noteIfLive(ctx, "done", values...) },
		Return: func(ctx context.Context, values []int) error { return l.noteIfLive(ctx, "return", values...) },
	}
}

func (l *log) noteIfLive(ctx context.Context, what string, values ...int) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return l.note(what, values...)
}

func (l *log) save(ctx context.Context, value int) error { return l.noteIfLive(ctx, "save", value) }
func (l *log) sink(ctx context.Context, value int) error { return l.noteIfLive(ctx, "sink", value) }

func unchanged(s ints) ints { return s }

// keptOpen yields the values, and then waits for its context to end.
func keptOpen(values ...int) ints {
	return pipeline.Generate(func(ctx context.Context, yield func(int) bool) error {
		slices.Values(values)(yield)
		<-ctx.Done()
		return ctx.Err()
	})
}

// sleeping takes as many seconds as an item says, unless its context ends. It has ten workers.
func sleeping(c config) *stage.Stage[int, int] {
	c.Workers = 10
	return stage.Retry(func(ctx context.Context, n int) (int, error) {
		return n, clockutil.Sleep(ctx, nil, time.Duration(n)*time.Second)
	}, c)
}

// endsAfter returns a context that is cancelled after d.
func endsAfter(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	timer := time.AfterFunc(d, cancel)
	t.Cleanup(func() { timer.Stop() })
	return ctx
}

func waitForEnd(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}
