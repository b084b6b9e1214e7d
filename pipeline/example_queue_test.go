package pipeline_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/retrypipe/retrypipe/adapters/progress"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

type Message struct{ Receipt, Body string }

// memoryQueue delivers its messages once, and then closes empty.
type memoryQueue struct {
	messages []Message
	empty    chan struct{}
}

func (q *memoryQueue) Receive(_ context.Context, n int) (batch []Message, _ error) {
	if len(q.messages) == 0 {
		close(q.empty)
	}
	n = min(n, len(q.messages))
	batch, q.messages = q.messages[:n], q.messages[n:]
	return batch, nil
}

func (q *memoryQueue) Delete(_ context.Context, batch []Message) error {
	for _, m := range batch {
		fmt.Println("deleted", m.Receipt)
	}
	return nil
}

// A message is deleted once each URL in it has been fetched, or kept as a dead letter.
// examples/queues has a table of jobs in PostgreSQL, and SQS.
func ExampleReceive() {
	ctx := context.Background()
	client := &memoryQueue{messages: []Message{{"r1", "/a /b"}, {"r2", "/c /gone"}}, empty: make(chan struct{})}
	keep := func(_ context.Context, f pipeline.Failure) error {
		_, err := fmt.Println(f.Item, "from", f.Origins[0].(Message).Receipt, "failed:", f.Err)
		return err
	}

	messages := pipeline.Receive(pipeline.Queue[Message]{Receive: client.Receive, Done: client.Delete})
	urls := pipeline.FlatMap(messages, func(m Message) []string { return strings.Fields(m.Body) })
	pages := pipeline.Then(urls, stage.Retry(download, stage.Config[string]{Workers: 64}))
	err := pages.DeadLetters(keep).Until(client.empty).Drain(ctx)

	fmt.Println(err)
	// Unordered output:
	// deleted r1
	// /gone from r2 failed: 404 Not Found
	// deleted r2
	// <nil>
}

// Ack is for a source that pushes its values, and wants an answer for each.
func ExampleStream_Ack() {
	done := func(_ context.Context, lines []string) error {
		for _, line := range lines {
			fmt.Println("finished", line)
		}
		return nil
	}
	lines := pipeline.From(slices.Values([]string{"/a /b"})).Ack(pipeline.Acks[string]{Done: done})
	pages := pipeline.Then(pipeline.FlatMap(lines, strings.Fields), stage.Retry(download, stage.Config[string]{Ordered: true}))
	fmt.Println(pages.Collect(context.Background()))
	// Output:
	// finished /a /b
	// [page /a page /b] <nil>
}

// The second run finds nothing to do.
func ExampleReadFile() {
	dir, _ := os.MkdirTemp("", "")
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "rows")
	_ = os.WriteFile(path, []byte("a\nb\n"), 0o600)

	for range 2 {
		load := stage.Retry(func(_ context.Context, l pipeline.Line) (int, error) {
			return fmt.Println("loading line", l.Number)
		}, stage.Config[pipeline.Line]{})

		ctx, end := progress.Show(context.Background(), os.Stderr, 0)
		err := pipeline.Then(pipeline.ReadFile(path, path+".checkpoint"), load).Drain(ctx)
		end()

		fmt.Println(err)
	}
	// Output:
	// loading line 1
	// loading line 2
	// <nil>
	// <nil>
}
