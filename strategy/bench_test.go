package strategy_test

import (
	"testing"

	"github.com/retrypipe/retrypipe/strategy"
)

func BenchmarkValidate(b *testing.B) {
	backoff := strategy.Exponential(100 * ms).Max(30 * sec)
	for b.Loop() {
		_ = backoff.Validate()
	}
}

func BenchmarkDelay(b *testing.B) {
	capped := strategy.Exponential(100 * ms).Max(30 * sec)
	for _, backoff := range []strategy.Backoff{strategy.Fixed(sec), capped, capped.Factor(1.5), capped.Jitter(strategy.FullJitter)} {
		b.Run(backoff.String(), func(b *testing.B) {
			for b.Loop() {
				_, _ = backoff.Delay(strategy.Attempt{Number: 6})
			}
		})
	}
}

func BenchmarkIsPermanent(b *testing.B) {
	for b.Loop() {
		strategy.IsPermanent(errDown)
	}
}

func BenchmarkHint(b *testing.B) {
	for b.Loop() {
		strategy.Hint(errDown)
	}
}

func BenchmarkDeposit(b *testing.B) {
	budget := strategy.NewBudget(strategy.BudgetConfig{})
	for b.Loop() {
		budget.Deposit()
	}
}
