package pipeline_test

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

// Message and Queue are as much of a queue's client as a pipeline needs. For SQS, the
// calls are ReceiveMessage, DeleteMessageBatch and ChangeMessageVisibilityBatch.
type (
	Message struct{ Receipt, Body string }
	Queue   interface {
		Receive(context.Context) ([]Message, error)
		Delete(context.Context, []Message) error
		Release(context.Context, []Message) error
	}
)

// Messages returns the messages of q. Each is deleted when it is finished, or released after a stop.
func Messages(q Queue) pipeline.Stream[Message] {
	received := pipeline.Generate(func(ctx context.Context, yield func(Message) bool) error {
		for ctx.Err() == nil {
			batch, err := q.Receive(ctx)
			if err != nil {
				return err
			}
			for _, m := range batch {
				yield(m) // Also during a stop, so that each is released.
			}
		}
		return nil
	})
	return received.
		Ack(pipeline.Acks[Message]{Done: q.Delete, Return: q.Release}).
		MaxWeight(64<<20, func(m Message) int { return len(m.Body) })
}

// memoryQueue delivers its messages once, and then closes empty.
type memoryQueue struct {
	messages []Message
	deleted  []string
	empty    chan struct{}
}

func (q *memoryQueue) Receive(ctx context.Context) (batch []Message, err error) {
	if q.messages == nil {
		close(q.empty)
		<-ctx.Done()
	}
	batch, q.messages = q.messages, nil
	return batch, ctx.Err()
}

func (q *memoryQueue) Delete(_ context.Context, batch []Message) error {
	for _, m := range batch {
		q.deleted = append(q.deleted, m.Receipt)
	}
	return nil
}

func (q *memoryQueue) Release(context.Context, []Message) error { return nil }

// A message is deleted once each URL in it has been fetched, or kept as a dead letter.
func ExampleStream_Ack() {
	ctx := context.Background()
	queue := &memoryQueue{messages: []Message{{"r1", "/a /b"}, {"r2", "/c /gone"}}, empty: make(chan struct{})}
	keep := func(_ context.Context, f pipeline.Failure) error {
		_, err := fmt.Println(f.Item, "from", f.Origins[0].(Message).Receipt, "failed:", f.Err)
		return err
	}

	urls := pipeline.FlatMap(Messages(queue), func(m Message) []string { return strings.Fields(m.Body) })
	pages := pipeline.Then(urls, stage.Retry(download, stage.Config[string]{Workers: 64}))
	err := pages.DeadLetters(keep).Until(queue.empty).Drain(ctx)

	slices.Sort(queue.deleted)
	fmt.Println("deleted", queue.deleted, err)
	// Output:
	// /gone from r2 failed: 404 Not Found
	// deleted [r1 r2] <nil>
}
