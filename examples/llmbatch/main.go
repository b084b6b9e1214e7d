// Llmbatch sends prompts to a model that limits requests and tokens a minute, and
// appends the answers to a file. Slow calls are hedged, and a second model takes over
// while the first is down. After Ctrl-C, the same command sends only what has no answer.
//
// The models are mocks in this process, and the first is down for a second.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

// The provider's limits, for each model.
const (
	requestsPerMinute = 6_000
	tokensPerMinute   = 600_000
)

// tokens estimates what a prompt counts for, with its answer.
func tokens(prompt string) int { return len(prompt)/4 + 100 }

// perMinute returns a limiter that allows a second's worth at once.
func perMinute(n int) *rate.Limiter { return rate.NewLimiter(rate.Limit(n)/60, n/60) }

func main() {
	in := flag.String("in", "", "a `file` with a prompt on each line (default: 400 generated prompts)")
	out := flag.String("out", "answers.jsonl", "the `file` to append answers to")
	flag.Parse()
	if err := demo(*in, *out); err != nil {
		fmt.Fprintln(os.Stderr, "llmbatch:", err)
		os.Exit(1)
	}
}

func demo(in, out string) error {
	var prompts io.Reader = strings.NewReader(demoPrompts(400))
	if in != "" {
		file, err := os.Open(in)
		if err != nil {
			return err
		}
		defer file.Close()
		prompts = file
	}
	began, models := time.Now(), http.NewServeMux()
	models.Handle("/large", newMockModel(func() bool { return time.Since(began)/time.Second == 1 }))
	models.Handle("/small", newMockModel(func() bool { return false }))
	server := httptest.NewServer(models)
	defer server.Close()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second Ctrl-C ends the program at once.
	return run(ctx, provider{server.Client(), server.URL}, prompts, out, os.Stdout)
}

// run answers each prompt that the file out has no answer to.
func run(ctx context.Context, p provider, prompts io.Reader, out string, progress io.Writer) error {
	file, seen, err := openAnswers(out)
	if err != nil {
		return err
	}
	defer file.Close()
	lines, err := pipeline.Lines(prompts).Collect(ctx)
	if err != nil {
		return err
	}
	var todo []string
	for _, line := range lines {
		// JSON would alter bytes that are not UTF-8, and the next run would not find the answer.
		if prompt := strings.ToValidUTF8(line.Text, "\uFFFD"); !seen[prompt] {
			seen[prompt] = true
			todo = append(todo, prompt)
		}
	}

	bar := progressBar{out: progress, total: len(todo), began: time.Now()}
	failed, firstFailure := 0, error(nil)
	// While the breaker is open, prompts go straight to the fallback.
	large := p.stage("large", stage.NewBreaker(stage.BreakerConfig{}))
	err = pipeline.ThenOr(pipeline.From(slices.Values(todo)), large, p.stage("small", nil)).
		DeadLetters(func(_ context.Context, f pipeline.Failure) error {
			failed, firstFailure = failed+1, cmp.Or(firstFailure, fmt.Errorf("%.40q: %w", f.Item, f.Err))
			return nil
		}).
		ForEach(ctx, func(_ context.Context, a answer) error {
			bar.advance()
			return json.NewEncoder(file).Encode(a)
		})
	fmt.Fprintf(progress, "\n%d new answers in %s, %d prompts left\n", bar.done, out, len(todo)-bar.done)
	switch {
	case errors.Is(err, context.Canceled):
		err = errors.New("interrupted; the same command carries on")
	case err == nil && failed > 0:
		err = fmt.Errorf("%d prompts failed; the first: %w", failed, firstFailure)
	}
	return errors.Join(err, file.Sync())
}

type provider struct {
	client *http.Client
	url    string
}

// stage returns a stage that asks one model. Its limits are a tenth below the
// provider's, since the extra calls of Hedge are outside them.
func (p provider) stage(model string, breaker *stage.Breaker) *stage.Stage[string, answer] {
	ask := func(ctx context.Context, prompt string) (answer, error) {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, p.url+"/"+model, strings.NewReader(prompt))
		if err != nil {
			return answer{}, httpretry.Check(nil, err)
		}
		resp, err := p.client.Do(req)
		if err := httpretry.Check(resp, err); err != nil {
			return answer{}, err
		}
		defer resp.Body.Close()
		text, err := io.ReadAll(resp.Body)
		return answer{prompt, model, string(text)}, err
	}
	return stage.Retry(stage.Hedge(ask, stage.Hedging{}), stage.Config[string]{
		Name:       model,
		Workers:    32,
		MaxPending: 64, // Or a short outage would queue all the remaining prompts for the fallback.
		Limiter:    perMinute(requestsPerMinute * 9 / 10),
		Quota:      stage.Quota[string]{Cost: tokens, Limiter: perMinute(tokensPerMinute * 9 / 10)},
		Breaker:    breaker,
		Grace:      time.Minute, // An answer that is being paid for is still saved after Ctrl-C.
		Policy:     stage.Policy{AttemptTimeout: time.Minute},
	})
}

type progressBar struct {
	out         io.Writer
	done, total int
	began       time.Time
}

// advance counts an answer, and draws the bar when the percentage changes.
func (b *progressBar) advance() {
	const width = 30
	b.done++
	if 100*b.done/b.total == 100*(b.done-1)/b.total {
		return
	}
	left := time.Since(b.began) / time.Duration(b.done) * time.Duration(b.total-b.done)
	fmt.Fprintf(b.out, "\r[%-*s] %d/%d, %v left   ", width, strings.Repeat("#", width*b.done/b.total), b.done, b.total, left.Round(time.Second))
}
