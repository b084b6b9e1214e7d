package sim_test

import (
	"context"
	"fmt"
	"log"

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
