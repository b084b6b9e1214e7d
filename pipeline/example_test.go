package pipeline_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// download fails once for each URL, and for good if the page is gone.
func download(ctx context.Context, url string) (string, error) {
	switch {
	case strings.HasSuffix(url, "gone"):
		return "", strategy.Permanent(errors.New("404 Not Found"))
	case stage.AttemptNumber(ctx) == 1:
		return "", errors.New("503 Service Unavailable")
	}
	return "page " + url, nil
}

func logFailure(_ context.Context, f pipeline.Failure) error {
	_, err := fmt.Println(f.Item, f.Outcome, f.Err)
	return err
}

func Example() {
	ctx, urls := context.Background(), []string{"/a", "/gone", "/b"}

	fetch := stage.Retry(download, stage.Config[string]{
		Workers: 64,
		Policy: stage.Policy{
			MaxAttempts: 5,
			Backoff:     strategy.Exponential(100 * time.Millisecond).Max(5 * time.Second).Jitter(strategy.FullJitter),
		},
	})
	pages, err := pipeline.Then(pipeline.From(slices.Values(urls)), fetch).DeadLetters(logFailure).Collect(ctx)

	slices.Sort(pages)
	fmt.Println(pages, err)
	// Output:
	// /gone declined 404 Not Found
	// [page /a page /b] <nil>
}

// After a stop, the error holds every item that was still inside.
func ExampleError() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	send := stage.Retry(func(context.Context, string) (struct{}, error) {
		cancel() // as Ctrl-C would
		return struct{}{}, errors.New("offline")
	}, stage.Config[string]{Name: "send"})

	_, err := pipeline.Then(pipeline.From(slices.Values([]string{"report"})), send).Collect(ctx)

	if stopped, ok := errors.AsType[*pipeline.Error](err); ok {
		for _, f := range stopped.Unfinished {
			fmt.Println(f.Stage, f.Item, f.Err)
		}
	}
	// Output: send report context canceled (last attempt: offline)
}

func ExampleReplay() {
	ctx := context.Background()
	var file bytes.Buffer
	keep := pipeline.WriteFailures(&file)
	fetch := stage.Retry(download, stage.Config[string]{Name: "fetch", Policy: stage.Policy{MaxAttempts: 1}})
	if _, err := pipeline.Then(pipeline.From(slices.Values([]string{"/a"})), fetch).DeadLetters(keep).Collect(ctx); err != nil {
		fmt.Println(err)
	}
	fmt.Print(&file)

	again := stage.Retry(download, stage.Config[string]{Name: "fetch"})
	fmt.Println(pipeline.Then(pipeline.Replay[string](&file, "fetch"), again).Collect(ctx))
	// Output:
	// {"stage":"fetch","item":"/a","error":"503 Service Unavailable","attempts":1,"outcome":"exhausted"}
	// [page /a] <nil>
}

func ExampleChunk() {
	lines := pipeline.From(slices.Values([]string{"to be or", "not to be"}))
	words := pipeline.Filter(pipeline.FlatMap(lines, strings.Fields), func(w string) bool { return w != "or" })
	chunks, wait := pipeline.Chunk(pipeline.Map(words, strings.ToUpper), pipeline.Chunking{Size: 2}).All(context.Background())
	for chunk := range chunks {
		fmt.Println(chunk)
	}
	fmt.Println(wait())
	// Output:
	// [TO BE]
	// [NOT TO]
	// [BE]
	// <nil>
}

func ExampleStream_Until() {
	stop := make(chan struct{})
	numbers := pipeline.Generate(func(_ context.Context, yield func(int) bool) error {
		for n := 1; yield(n); n++ {
			if n == 2 {
				close(stop)
			}
		}
		return nil
	})
	fmt.Println(numbers.Until(stop).Collect(context.Background()))
	// Output: [1 2 3] <nil>
}

// A run resumes after the last line that was saved.
func ExampleStream_Commit() {
	ctx, file, saved := context.Background(), strings.NewReader("/a\n/b\n\n/c\n"), 1
	fetch := stage.Retry(download, stage.Config[string]{Ordered: true})

	lines := pipeline.Filter(pipeline.Lines(file), func(l pipeline.Line) bool { return l.Number > saved })
	var position int
	lines = lines.Commit(pipeline.Commits[pipeline.Line]{Save: func(_ context.Context, l pipeline.Line) error {
		position = l.Number // A real program writes this to a file.
		return nil
	}})
	pages, err := pipeline.Then(pipeline.Map(lines, func(l pipeline.Line) string { return l.Text }), fetch).Collect(ctx)

	fmt.Println(pages, err, position)
	// Output: [page /b page /c] <nil> 4
}

func ExampleParse() {
	numbers := pipeline.Parse(pipeline.From(slices.Values([]string{"[1, 2]", "[3", "[4]"})), func(text string) (list []int, err error) {
		err = json.Unmarshal([]byte(text), &list)
		return list, err
	})
	fmt.Println(numbers.DeadLetters(logFailure).Collect(context.Background()))
	// Output:
	// [3 declined unexpected end of JSON input
	// [1 2 4] <nil>
}

func ExampleFork() {
	storeIn := func(place string) *stage.Stage[string, string] {
		return stage.Retry(func(_ context.Context, row string) (string, error) { return row + " in " + place, nil }, stage.Config[string]{Name: place})
	}
	rows, index, archive := pipeline.From(slices.Values([]string{"row"})), storeIn("the index"), storeIn("the archive")

	stored := pipeline.Fork(rows,
		func(s pipeline.Stream[string]) pipeline.Stream[string] { return pipeline.Then(s, index) },
		func(s pipeline.Stream[string]) pipeline.Stream[string] { return pipeline.Then(s, archive) })

	_ = stored.ForEach(context.Background(), func(_ context.Context, where string) error {
		_, err := fmt.Println(where)
		return err
	})
	// Unordered output:
	// row in the index
	// row in the archive
}

func ExampleThenOr() {
	urls := pipeline.From(slices.Values([]string{"/gone"}))
	fetch := stage.Retry(download, stage.Config[string]{})
	fromCache := stage.Retry(func(_ context.Context, url string) (string, error) { return "old copy of " + url, nil }, stage.Config[string]{})
	fmt.Println(pipeline.ThenOr(urls, fetch, fromCache).Collect(context.Background()))
	// Output: [old copy of /gone] <nil>
}
