package stage_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func channelOf[T any](items ...T) <-chan T {
	c := make(chan T, len(items))
	for _, item := range items {
		c <- item
	}
	close(c)
	return c
}

// show runs s on the items, and prints each result.
func show[In, Out any](s *stage.Stage[In, Out], items ...In) {
	results, err := s.Start(context.Background(), channelOf(items...))
	if err != nil {
		fmt.Println(err)
		return
	}
	defer s.Close()
	for r := range results {
		fmt.Println(r.Input, r.Outcome, r.Attempts)
	}
}

// store fails the first attempt of an item that ends in "!".
func store(ctx context.Context, item string) (struct{}, error) {
	if strings.HasSuffix(item, "!") && stage.AttemptNumber(ctx) == 1 {
		return struct{}{}, errors.New("busy")
	}
	return struct{}{}, nil
}

func ping(_ context.Context, attempt int) (string, error) {
	if attempt < 3 {
		return "", errors.New("busy")
	}
	return "pong", nil
}

func ExampleDo() {
	ctx := context.Background()
	policy := stage.Policy{MaxAttempts: 5, Backoff: strategy.Exponential(10 * time.Millisecond).Jitter(strategy.FullJitter)}
	answer, err := stage.Do(ctx, policy, ping)
	fmt.Println(answer, err)
	// Output: pong <nil>
}

// The one worker goes on with the next item while the first waits.
func ExampleRetry() {
	ctx, in := context.Background(), channelOf("flaky!", "steady")

	s := stage.Retry(store, stage.Config[string]{Workers: 1})
	results, err := s.Start(ctx, in)
	if err != nil {
		panic(err)
	}
	defer s.Close()
	for r := range results {
		fmt.Println(r.Input, r.Outcome, r.Attempts)
	}
	// Output:
	// steady succeeded 1
	// flaky! succeeded 2
}

func ExampleRetryBatch() {
	insert := func(_ context.Context, rows []string) ([]struct{}, error) {
		fmt.Println("insert", rows)
		errs := make([]error, len(rows))
		if i := slices.Index(rows, "locked"); i > 0 {
			errs[i] = errors.New("the row is locked")
		}
		return nil, &stage.BatchError{Errs: errs}
	}
	s := stage.RetryBatch(insert, stage.Batching[string]{Size: 500, Linger: time.Second}, stage.Config[string]{Ordered: true})
	show(s, "first", "locked", "last")
	// Unordered output:
	// insert [first locked last]
	// insert [locked]
	// first succeeded 1
	// locked succeeded 2
	// last succeeded 1
}

func account(event string) string { return strings.Split(event, ":")[0] }

// The second event of an account waits for the first, though workers are free.
func ExampleConfig_key() {
	show(stage.Retry(store, stage.Config[string]{Workers: 8, Key: account}), "a:open!", "a:close")
	// Output:
	// a:open! succeeded 2
	// a:close succeeded 1
}

// Once an event has given up, the later events of its account are refused, so that none
// is stored with an earlier one missing.
func ExampleConfig_stopKeyAfterFailure() {
	var stopped sync.Map
	apply := func(ctx context.Context, event string) (struct{}, error) {
		if _, ok := stopped.Load(account(event)); ok {
			return struct{}{}, strategy.Permanent(errors.New("an earlier event has failed"))
		}
		return store(ctx, event)
	}
	// OnGiveUp returns before the key's next call starts. A result or a dead letter could come too late.
	stop := hooks.Hooks{OnGiveUp: func(_ context.Context, e hooks.Event) { stopped.Store(e.Key, true) }}
	config := stage.Config[string]{Workers: 8, Key: account, Ordered: true, Policy: stage.Policy{MaxAttempts: 1, Hooks: stop}}
	show(stage.Retry(apply, config), "a:open!", "a:close", "b:open")
	// Output:
	// a:open! exhausted 1
	// a:close declined 1
	// b:open succeeded 1
}

// While offline, only the latest draft of each document is kept.
func ExampleGate() {
	var online stage.Gate
	online.Pause()
	s := stage.Retry(store, stage.Config[string]{Key: account, Dedupe: true, Gate: &online})
	results, err := s.Start(context.Background(), channelOf("doc:draft", "doc:final"))
	if err != nil {
		panic(err)
	}
	for r := range results {
		fmt.Println(r.Input, r.Outcome)
		online.Resume()
	}
	// Output:
	// doc:draft superseded
	// doc:final succeeded
}

// The accounts take turns, however many events one of them has.
func ExampleGrouping() {
	fair := stage.Grouping[string]{Of: account, Workers: 1}
	var gate stage.Gate // It keeps the calls back until all four items are in.
	gate.Pause()
	s := stage.Retry(store, stage.Config[string]{Group: fair, Gate: &gate})
	results, err := s.Start(context.Background(), make(chan string))
	if err != nil {
		panic(err)
	}
	defer s.Close()
	for _, event := range []string{"big:1", "big:2", "big:3", "small:1"} {
		if err := s.Submit(context.Background(), event); err != nil {
			panic(err)
		}
	}
	gate.Resume()
	for range 4 {
		fmt.Println((<-results).Input)
	}
	// Output:
	// big:1
	// small:1
	// big:2
	// big:3
}

// A job is polled until it is done, with no attempt spent.
func ExampleMap_poll() {
	progress := 0
	await := func(_ context.Context, job string) (string, error) {
		if progress += 10; progress < 100 {
			return "", strategy.Again(time.Millisecond)
		}
		return job + " is done", nil
	}
	config := stage.Config[string]{Policy: stage.Policy{MaxElapsed: time.Hour}}
	results, err := stage.Map(context.Background(), []string{"export"}, await, config)
	fmt.Println(results[0].Value, err)
	// Output: export is done <nil>
}

func ExampleWalk() {
	links := map[string][]string{"home": {"docs", "blog"}, "docs": {"home", "faq"}}
	fetch := func(_ context.Context, page string) ([]string, error) { return links[page], nil }
	follow := func(_ string, found []string) []string { return found }
	config := stage.Config[string]{Workers: 8, Key: strings.ToLower}
	for r := range stage.Walk(context.Background(), []string{"home"}, fetch, follow, config) {
		fmt.Println(r.Input, r.Outcome)
	}
	// Unordered output:
	// home succeeded
	// docs succeeded
	// blog succeeded
	// faq succeeded
}

// A reconciler visits each object when it changes, and again after an hour. One that
// fails backs off, however often it changes.
func ExampleConfig_reconciler() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	visited := make(chan string)
	reconcile := func(_ context.Context, name string) (struct{}, error) {
		visited <- name
		return struct{}{}, strategy.Again(time.Hour)
	}
	s := stage.Retry(reconcile, stage.Config[string]{
		Workers: 4, Key: strings.Clone, Dedupe: true,
		Policy: stage.Policy{MaxAttempts: stage.Unlimited},
	})
	results, err := s.Start(ctx, make(chan string))
	if err != nil {
		panic(err)
	}
	go func() {
		for range results { // Each change leaves a Superseded result, which must be read.
		}
	}()

	for range 2 { // The watch reports two changes.
		if err := s.Submit(ctx, "default/web"); err != nil {
			panic(err)
		}
		fmt.Println("reconciled", <-visited)
	}
	// Output:
	// reconciled default/web
	// reconciled default/web
}

// An hour of backoff passes in a millisecond.
func ExamplePolicy_mockClock() {
	mock := clock.NewMock()
	s := stage.Retry(store, stage.Config[string]{Policy: stage.Policy{Clock: mock, Backoff: strategy.Fixed(time.Hour)}})
	results, err := s.Start(context.Background(), channelOf("flaky!"))
	if err != nil {
		panic(err)
	}
	defer s.Close()

	for s.Stats().Waiting == 0 {
		time.Sleep(time.Millisecond)
	}
	mock.Add(time.Hour)
	fmt.Println((<-results).Outcome)
	// Output: succeeded
}
