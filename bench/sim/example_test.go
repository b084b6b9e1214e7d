package sim_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"time"

	"github.com/retrypipe/retrypipe/bench/sim"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func ExampleRun() {
	for _, policy := range []stage.Policy{
		{MaxAttempts: 4},
		{MaxAttempts: 4, Budget: strategy.NewBudget(strategy.BudgetConfig{})},
	} {
		report, err := sim.Run(context.Background(), sim.DefaultOverload(), policy, sim.Options{Trials: 10, Seed: 1})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("the server recovers in %.0f%% of trials\n", 100*report.Recovered.Mean)
	}
	// Output:
	// the server recovers in 0% of trials
	// the server recovers in 100% of trials
}

func ExampleCustom() {
	errBusy := errors.New("all connections are in use")
	pool := sim.Custom{Clients: 200, NewServer: func(*rand.Rand) sim.Server {
		return func(call sim.Call) (time.Duration, error) {
			if call.Running >= 20 {
				return time.Millisecond, errBusy
			}
			return 50 * time.Millisecond, nil
		}
	}}
	report, err := sim.Run(context.Background(), pool, stage.Policy{MaxAttempts: 1}, sim.Options{Trials: 1})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.0f%% succeed\n", 100*report.SuccessRate.Mean)
	// Output: 10% succeed
}
