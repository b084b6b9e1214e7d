package pipeline_test

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

// broker is a queue of the numbers 1 to n, which hides each for a lease.
type broker struct {
	*log
	lease time.Duration
	empty chan struct{} // closed when the last number is removed

	mu          sync.Mutex
	left        []int
	hiddenUntil map[int]time.Time
	deliveries  map[int]int
	asks        []int
	mostLeased  int
}

func newBroker(n int, lease time.Duration) *broker {
	return &broker{log: newLog(), lease: lease, empty: make(chan struct{}), left: upTo(n), hiddenUntil: map[int]time.Time{}, deliveries: map[int]int{}}
}

func (b *broker) queue() pipeline.Queue[int] {
	return pipeline.Queue[int]{Receive: b.receive, Done: b.done, Return: b.giveBack, Extend: b.extend, Lease: b.lease}
}

func (b *broker) receive(_ context.Context, n int) (values []int, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.asks = append(b.asks, n)
	for _, value := range b.left {
		if len(values) == n {
			break
		}
		if !time.Now().Before(b.hiddenUntil[value]) {
			values = append(values, value)
			b.hiddenUntil[value] = time.Now().Add(b.lease)
			b.deliveries[value]++
		}
	}
	b.mostLeased = max(b.mostLeased, len(b.hiddenUntil))
	return values, nil
}

func (b *broker) done(ctx context.Context, values []int) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, value := range values {
		delete(b.hiddenUntil, value)
		if i, found := slices.BinarySearch(b.left, value); found {
			copy(b.left[1:], b.left[:i]) // The front is shorter.
			if b.left = b.left[1:]; len(b.left) == 0 {
				close(b.empty)
			}
		}
	}
	return b.noteIfLive(ctx, "done", values...)
}

func (b *broker) giveBack(ctx context.Context, values []int) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, value := range values {
		delete(b.hiddenUntil, value)
	}
	return b.noteIfLive(ctx, "return", values...)
}

func (b *broker) extend(ctx context.Context, values []int) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, value := range values {
		if _, leased := b.hiddenUntil[value]; leased {
			b.hiddenUntil[value] = time.Now().Add(b.lease)
		}
	}
	return b.noteIfLive(ctx, "extend", values...)
}

func (b *broker) leased() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.hiddenUntil)
}

// through returns the stream of q through a stage, which ends when the broker is empty.
func (b *broker) through(q pipeline.Queue[int], st *stage.Stage[int, int]) ints {
	return pipeline.Then(pipeline.Receive(q), st).Until(b.empty)
}

// taking returns a stage whose calls take a time, unless their context ends.
func taking(d time.Duration, c config) *stage.Stage[int, int] {
	return stage.Retry(func(ctx context.Context, n int) (int, error) { return n, clockutil.Sleep(ctx, nil, d) }, c)
}

// warnings gathers what is logged during a test.
type warnings struct {
	mu   sync.Mutex
	text strings.Builder
}

func captureWarnings(t *testing.T) *warnings {
	w, old := new(warnings), slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(w, nil)))
	t.Cleanup(func() { slog.SetDefault(old) })
	return w
}

func (w *warnings) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.Write(p)
}

func (w *warnings) count(text string) int { return strings.Count(w.text.String(), text) }
