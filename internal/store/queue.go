package store

import (
	"sync"

	"github.com/retrypipe/retrypipe/internal/wakeup"
)

// Queue collects work while its one consumer is busy, so that all of that shares the next commit.
type Queue[T any] struct {
	wakeups wakeup.Signal

	mu     sync.Mutex
	next   *Batch[T]
	closed bool
}

// Batch is the work of one commit.
type Batch[T any] struct {
	Work []T
	Done chan struct{}
	Err  error // it is set when Done is closed
}

// NewQueue returns an empty queue.
func NewQueue[T any]() *Queue[T] {
	return &Queue[T]{wakeups: wakeup.New(), next: &Batch[T]{Done: make(chan struct{})}}
}

// Add queues work, and returns its batch. After Close, that has failed already.
func (q *Queue[T]) Add(work T) *Batch[T] {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.closed {
		q.next.Work = append(q.next.Work, work)
		q.Wake()
	}
	return q.next
}

// Wake ends the consumer's present or next Sleep.
func (q *Queue[T]) Wake() { q.wakeups.Wake() }

// Sleep waits for Add, Wake or Close.
func (q *Queue[T]) Sleep() { <-q.wakeups }

// Take returns the work that is queued, or nil after Close. The consumer must finish the batch.
func (q *Queue[T]) Take() *Batch[T] {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return nil
	}
	b := q.next
	q.next = &Batch[T]{Done: make(chan struct{})}
	return b
}

// Close fails the work that is queued, and all that follows. Only the first call counts.
func (q *Queue[T]) Close(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.closed {
		q.closed = true
		q.next.Finish(err)
		q.Wake()
	}
}

// Finish tells those who wait for the batch how its commit went.
func (b *Batch[T]) Finish(err error) {
	b.Err = err
	close(b.Done)
}
