package stage_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestFromAStagesOwnFunction(t *testing.T) {
	virtually(t, "CallAll is refused, also by way of another stage", func(t *testing.T) {
		var s *stage.Stage[string, string]
		callOwn := func(ctx context.Context, item string) error { return s.CallAll(ctx, []string{item})[0].Err }
		other := opened(t, config{}, callOwn)
		s = opened(t, config{Workers: 4}, func(ctx context.Context, item string) error {
			if item == "indirect" {
				_, err := other.Call(ctx, item)
				return err
			}
			return callOwn(ctx, item)
		})
		for _, r := range s.CallAll(t.Context(), []string{"a", "b", "c", "indirect"}) {
			require.Equal(t, hooks.Declined, r.Outcome)
			require.True(t, strategy.IsPermanent(r.Err))
			require.ErrorContains(t, r.Err, "own function")
		}
	})
	virtually(t, "Submit does not wait for room", func(t *testing.T) {
		var r *rig
		r = start(t, config{MaxPending: 1}, func(ctx context.Context, item string) error {
			if item == "a" {
				return r.Submit(ctx, "b")
			}
			return nil
		})
		r.send("a").wantEnd("a succeeded", "b succeeded")
	})
	virtually(t, "a Do counts its own attempts", func(t *testing.T) {
		var numbers []int
		start(t, config{}, func(ctx context.Context, _ string) error {
			if stage.AttemptNumber(ctx) < 3 {
				return errDown
			}
			_, err := stage.Do(ctx, stage.Policy{MaxAttempts: 3}, func(ctx context.Context, _ int) (int, error) {
				numbers = append(numbers, stage.AttemptNumber(ctx))
				return 0, errDown
			})
			return strategy.Permanent(err)
		}).send("a").finish()
		require.Equal(t, []int{1, 2, 3}, numbers)
	})
}
