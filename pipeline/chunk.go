package pipeline

import (
	"fmt"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/internal/alarm"
)

// Chunking says how [Chunk] gathers values.
type Chunking struct {
	// Size is the most values in a chunk, at least 1.
	Size int
	// Linger is how long the first value of a chunk waits for the rest. Zero means
	// until the stream ends.
	Linger time.Duration
	// Clock times Linger. Nil means real time.
	Clock clock.Clock
}

// Chunk returns the values of s in slices, in order, none of them empty. A later
// stage retries a chunk as one item; to retry only the values that failed, use
// stage.RetryBatch.
func Chunk[T any](s Stream[T], c Chunking) Stream[[]T] {
	return Stream[[]T]{func(r *run, sc scope) flow[[]T] {
		upstream := s.plan(r, sc)
		if c.Size < 1 {
			r.refuse(fmt.Errorf("Chunking.Size is %d; it must be 1 or more", c.Size))
		} else if c.Linger < 0 {
			r.refuse(fmt.Errorf("Chunking.Linger is %v; it must be 0 or more", c.Linger))
		}
		return func(emit func([]T)) {
			values, finished := make(chan T, min(c.Size, handOff)), false
			feed(r, values, upstream)
			defer drain(r, values, &finished)
			rung, ring := alarm.Signal()
			ch := chunker[T]{Chunking: c, values: values, rung: rung, alarm: alarm.New(alarm.NewTimeline(c.Clock), ring)}
			for first := range values {
				emit(ch.fill(first))
			}
			finished = true
		}
	}}
}

type chunker[T any] struct {
	Chunking
	values <-chan T
	rung   <-chan struct{}
	alarm  alarm.Alarm
}

// fill returns the chunk that starts with first.
func (c *chunker[T]) fill(first T) []T {
	defer c.alarm.Stop()
	var due time.Duration
	if c.Linger > 0 {
		due = alarm.After(c.alarm.Now(), c.Linger)
	}
	chunk := append(make([]T, 0, min(c.Size, 4*handOff)), first)
	for len(chunk) < c.Size {
		value, ok := c.next(due)
		if !ok {
			break
		}
		chunk = append(chunk, value)
	}
	return chunk
}

// next returns a value, unless the stream ends or due comes first. It arms the
// timer only when it has to wait.
func (c *chunker[T]) next(due time.Duration) (value T, ok bool) {
	select {
	case value, ok = <-c.values:
		return value, ok
	default:
	}
	for ; c.alarm.Set(due); c.alarm.Stop() {
		select {
		case value, ok = <-c.values:
			return value, ok
		case <-c.rung:
		}
	}
	return value, false
}
