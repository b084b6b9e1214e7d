package strategy_test

import (
	"errors"
	"flag"
	"fmt"
	"time"

	"github.com/retrypipe/retrypipe/strategy"
)

func ExampleExponential() {
	backoff := strategy.Exponential(100 * time.Millisecond).Max(time.Second)
	for n := 1; n <= 5; n++ {
		delay, _ := backoff.Delay(strategy.Attempt{Number: n})
		fmt.Println(delay)
	}
	// Output:
	// 100ms
	// 200ms
	// 400ms
	// 800ms
	// 1s
}

func ExampleSchedule() {
	backoff := strategy.Schedule(5*time.Second, 5*time.Minute, 2*time.Hour)
	fmt.Println(backoff)
	for n := 1; n <= 4; n++ {
		delay, _ := backoff.Delay(strategy.Attempt{Number: n})
		fmt.Println(delay)
	}
	// Output:
	// schedule(5s, 5m, 2h)
	// 5s
	// 5m0s
	// 2h0m0s
	// 2h0m0s
}

func ExampleParse() {
	backoff, _ := strategy.Parse("Exponential(0.1s, jitter=full, max=5s)")
	fmt.Println(backoff)
	_, err := strategy.Parse("exponential(1s, factor=0.5)")
	fmt.Println(err)
	// Output:
	// exponential(100ms, max=5s, jitter=full)
	// strategy: parsing "exponential(1s, factor=0.5)": Factor is 0.5; it must be finite and at least 1
}

func ExampleBackoff_UnmarshalText() {
	var backoff strategy.Backoff
	flags := flag.NewFlagSet("sync", flag.ExitOnError)
	flags.TextVar(&backoff, "backoff", strategy.Fixed(time.Second), "the wait between attempts")
	_ = flags.Parse([]string{"--backoff", "linear(2s, max=1m)"})
	fmt.Println(backoff)
	// Output: linear(2s, max=1m0s)
}

func ExampleFunc() {
	usual := strategy.Exponential(time.Second)
	firstRetryAtOnce := strategy.Func(func(a strategy.Attempt) (time.Duration, error) {
		if a.Number == 1 {
			return 0, nil
		}
		return usual.Delay(a)
	})
	fmt.Println(firstRetryAtOnce.Delay(strategy.Attempt{Number: 1}))
	fmt.Println(firstRetryAtOnce.Delay(strategy.Attempt{Number: 2}))
	// Output:
	// 0s <nil>
	// 2s <nil>
}

func ExamplePermanent() {
	err := fmt.Errorf("user 7: %w", strategy.Permanent(errors.New("not found")))
	fmt.Println(err, strategy.IsPermanent(err))
	// Output: user 7: not found true
}

func ExampleRetryAfter() {
	err := errors.New("too many requests")
	if wait, ok := strategy.ParseRetryAfter("120", time.Now()); ok {
		err = strategy.RetryAfter(err, wait)
	}
	fmt.Println(strategy.Hint(err))
	// Output: 2m0s true
}

func ExampleBudget() {
	budget := strategy.NewBudget(strategy.BudgetConfig{Ratio: 0.5, Burst: 1})
	now := time.Now()
	fmt.Println(budget.Withdraw(now), budget.Withdraw(now))
	budget.Deposit()
	budget.Deposit()
	fmt.Println(budget.Withdraw(now))
	// Output:
	// true false
	// true
}
