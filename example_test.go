package retrypipe_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// These examples are the steps of the walk-through in docs/guide.md.

var ctx = context.Background()

func price(ctx context.Context, fruit string) (int, error) {
	switch {
	case fruit == "pear" && stage.AttemptNumber(ctx) < 3:
		return 0, errors.New("the service is busy")
	case fruit == "stone":
		return 0, strategy.Permanent(errors.New("it is not a fruit"))
	}
	return 10 * len(fruit), nil
}

func Example_oneCall() {
	policy := stage.Policy{
		MaxAttempts: 5,
		Backoff:     strategy.Exponential(10 * time.Millisecond).Jitter(strategy.FullJitter),
	}
	cents, err := stage.Do(ctx, policy, func(ctx context.Context, _ int) (int, error) {
		return price(ctx, "pear")
	})
	fmt.Println(cents, err)
	// Output: 40 <nil>
}

func Example_slice() {
	fruits := []string{"pear", "stone", "apple"}
	results, err := stage.Map(ctx, fruits, price, stage.Config[string]{Workers: 8})
	for _, r := range results {
		fmt.Println(r.Input, r.Value, r.Outcome, r.Attempts)
	}
	fmt.Println(err)
	// Output:
	// pear 40 succeeded 3
	// stone 0 declined 1
	// apple 50 succeeded 1
	// stage: 1 of 3 items failed; the first, at index 1: it is not a fruit
}

func Example_requestHandlers() {
	// When the program starts:
	prices := stage.Retry(price, stage.Config[string]{Workers: 200})
	if err := prices.Open(ctx); err != nil {
		panic(err)
	}
	defer prices.Close()

	// In each request:
	request, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for _, r := range prices.CallAll(request, []string{"pear", "apple"}) {
		fmt.Println(r.Input, r.Value, r.Err)
	}
	// Output:
	// pear 40 <nil>
	// apple 50 <nil>
}

func Example_stream() {
	in := make(chan string, 2)
	in <- "pear"
	in <- "apple"
	close(in)

	prices := stage.Retry(price, stage.Config[string]{Workers: 1})
	results, err := prices.Start(ctx, in)
	if err != nil {
		panic(err)
	}
	defer prices.Close()
	for r := range results {
		fmt.Println(r.Input, r.Value)
	}
	// Output:
	// apple 50
	// pear 40
}

func Example_pipeline() {
	source := pipeline.From(slices.Values([]string{"pear", "stone", "apple"}))
	priced := pipeline.Then(source, stage.Retry(price, stage.Config[string]{Workers: 8, Ordered: true}))
	cents, err := priced.DeadLetters(func(_ context.Context, f pipeline.Failure) error {
		fmt.Println("dead letter:", f.Item, f.Err)
		return nil
	}).Collect(ctx)
	fmt.Println(cents, err)
	// Output:
	// dead letter: stone it is not a fruit
	// [40 50] <nil>
}

func Example_outage() {
	back := time.Now().Add(time.Second)
	unsteady := func(ctx context.Context, fruit string) (int, error) {
		if time.Now().Before(back) {
			return 0, errors.New("the service is down")
		}
		return price(ctx, fruit)
	}
	config := stage.Config[string]{Workers: 8, Breaker: stage.NewBreaker(stage.BreakerConfig{})}
	results, err := stage.Map(ctx, slices.Repeat([]string{"apple"}, 1000), unsteady, config)
	fmt.Println(len(results), err)
	// Output: 1000 <nil>
}
