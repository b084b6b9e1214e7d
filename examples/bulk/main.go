// Command bulk indexes documents in batches, against a local bulk endpoint that
// answers for each document and refuses a request above a size.
//
// Only the documents that were throttled are sent again, a request that is too
// large is halved, and an invalid document becomes a dead letter at once.
//
//	go run ./examples/bulk [-docs N] [-batch N] [-workers N]
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

type settings struct{ docs, batch, workers int }

func main() {
	var s settings
	flag.IntVar(&s.docs, "docs", 20_000, "how many documents to index")
	flag.IntVar(&s.batch, "batch", 500, "the most documents in one request")
	flag.IntVar(&s.workers, "workers", 4, "requests at once")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, s, newEndpoint(), os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bulk:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s settings, e *endpoint, out io.Writer) error {
	if s.docs < 0 {
		return fmt.Errorf("-docs is %d; it must be 0 or more", s.docs)
	}
	server := httptest.NewServer(e)
	defer server.Close()
	transport := &http.Transport{MaxIdleConnsPerHost: s.workers, ExpectContinueTimeout: 5 * time.Second}
	c := client{&http.Client{Transport: transport}, server.URL}

	index := stage.RetryBatch(c.index,
		stage.Batching[document]{Size: s.batch, Linger: 20 * time.Millisecond},
		stage.Config[document]{
			Name:    "index",
			Workers: s.workers,
			Policy: stage.Policy{
				MaxAttempts:    6,
				AttemptTimeout: 30 * time.Second,
				Backoff:        strategy.Exponential(50 * time.Millisecond).Max(2 * time.Second).Jitter(strategy.FullJitter),
			},
		})

	indexed, dead := 0, 0
	err := pipeline.Then(pipeline.From(generate(s.docs)), index).
		DeadLetters(func(_ context.Context, f pipeline.Failure) error {
			dead++
			_, err := fmt.Fprintf(out, "dead letter: %s, %v at attempt %d: %v\n", f.Item.(document).ID, f.Outcome, f.Attempts, f.Err)
			return err
		}).
		ForEach(ctx, func(context.Context, struct{}) error {
			indexed++
			return nil
		})
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "%d indexed, %d dead letters, %d retries; %d requests, %d of them too large\n",
		indexed, dead, index.Stats().Retries, e.requests.Load(), e.tooLarge.Load())
	return err
}

// generate makes n documents. Some are long, and a few have no title or fit in no request.
func generate(n int) iter.Seq[document] {
	return func(yield func(document) bool) {
		for i := 1; i <= n; i++ {
			d := document{ID: fmt.Sprintf("doc-%d", i), Title: fmt.Sprintf("Report %d", i), Text: "All is well."}
			switch {
			case i%10_000 == 0:
				d.Text = strings.Repeat("x", maxRequest)
			case i%7_000 == 0:
				d.Title = ""
			case i%1_300 == 0:
				d.Text = strings.Repeat("x", maxRequest*9/10)
			}
			if !yield(d) {
				return
			}
		}
	}
}
