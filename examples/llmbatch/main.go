// Llmbatch sends prompts to a model that limits requests and tokens a minute, and
// appends the answers to a file. A prompt that starts with "!" is urgent. Slow calls are
// hedged, answers that take long are polled for, and a second model takes over while
// the first is down. After Ctrl-C, the same command sends only what has no answer.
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
	"net/url"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/adapters/progress"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// The provider's limits, for each model.
const (
	requestsPerMinute = 6_000
	tokensPerMinute   = 600_000
)

// tokens estimates what a prompt counts for, with its answer.
func tokens(prompt string) int { return len(prompt)/4 + 100 }

func urgency(prompt string) int {
	if strings.HasPrefix(prompt, "!") {
		return 1
	}
	return 0
}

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
	var prompts io.Reader = strings.NewReader(demoPrompts(400) + "!Is the site down?")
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
func run(ctx context.Context, p provider, prompts io.Reader, out string, log io.Writer) error {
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

	// Priority orders the few prompts that a stage holds, so the urgent ones must also enter first.
	slices.SortStableFunc(todo, func(a, b string) int { return urgency(b) - urgency(a) })

	// Ctrl-C only ends the input, so that each answer that is being paid for is still saved.
	input := pipeline.From(slices.Values(todo)).Until(ctx.Done())
	ctx, end := progress.Show(context.WithoutCancel(ctx), log, len(todo))
	answered, failed, firstFailure := 0, 0, error(nil)
	// While the breaker is open, prompts go straight to the fallback.
	asked := pipeline.ThenOr(input, p.asking("large", stage.NewBreaker(stage.BreakerConfig{})), p.asking("small", nil))
	err = pipeline.Then(asked, p.polling()).
		DeadLetters(func(_ context.Context, f pipeline.Failure) error {
			failed, firstFailure = failed+1, cmp.Or(firstFailure, fmt.Errorf("%.40q: %w", f.Item, f.Err))
			return nil
		}).
		ForEach(ctx, func(_ context.Context, a answer) error {
			answered++
			return json.NewEncoder(file).Encode(a)
		})
	end()
	fmt.Fprintf(log, "%d new answers in %s, %d prompts left\n", answered, out, len(todo)-answered)
	switch {
	case err == nil && answered+failed < len(todo):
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

// call makes one request about a prompt. If the model is still working, the answer has a Job and no Text.
func (p provider) call(ctx context.Context, method, path, body string, a answer) (answer, error) {
	req, err := http.NewRequestWithContext(ctx, method, p.url+path, strings.NewReader(body))
	if err != nil {
		return a, httpretry.Check(nil, err)
	}
	resp, err := p.client.Do(req)
	if err := httpretry.Check(resp, err); err != nil {
		return a, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if resp.StatusCode == http.StatusAccepted {
		a.Job = string(text)
	} else {
		a.Job, a.Text = "", string(text)
	}
	return a, err
}

// polling returns a stage that waits for the answers that are not ready. A poll that
// finds none is no failure, and holds no worker until the next.
func (p provider) polling() *stage.Stage[answer, answer] {
	poll := func(ctx context.Context, a answer) (_ answer, err error) {
		if a.Job != "" {
			a, err = p.call(ctx, http.MethodGet, "/"+a.Model+"?job="+url.QueryEscape(a.Job), "", a)
		}
		if err == nil && a.Job != "" {
			return a, strategy.Again(500 * time.Millisecond)
		}
		return a, err
	}
	return stage.Retry(poll, stage.Config[answer]{
		Name:    "poll",
		Workers: 8,
		Breaker: stage.NewBreaker(stage.BreakerConfig{}), // These answers are paid for, so they wait out an outage.
		Policy:  stage.Policy{AttemptTimeout: time.Minute, MaxElapsed: time.Hour},
	})
}

// asking returns a stage that asks one model. Its limits are a tenth below the
// provider's, since the extra calls of Hedge are outside them.
func (p provider) asking(model string, breaker *stage.Breaker) *stage.Stage[string, answer] {
	ask := func(ctx context.Context, prompt string) (answer, error) {
		return p.call(ctx, http.MethodPost, "/"+model, prompt, answer{Prompt: prompt, Model: model})
	}
	return stage.Retry(stage.Hedge(ask, stage.Hedging{}), stage.Config[string]{
		Name:       model,
		Workers:    32,
		MaxPending: 64, // Or a short outage would queue all the remaining prompts for the fallback.
		Limiter:    perMinute(requestsPerMinute * 9 / 10),
		Quota:      stage.Quota[string]{Cost: tokens, Limiter: perMinute(tokensPerMinute * 9 / 10)},
		Breaker:    breaker,
		Priority:   urgency,
		Policy:     stage.Policy{AttemptTimeout: time.Minute},
	})
}
