package hooks_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
)

var errDown = errors.New("down")

// recorder returns hooks that add name to calls, and answer with retry and err.
func recorder(calls *string, name string, retry bool, err error) hooks.Hooks {
	note := func(context.Context, hooks.Event) { *calls += name }
	return hooks.Hooks{
		ShouldRetry: func(ctx context.Context, e hooks.Event) (bool, error) { note(ctx, e); return retry, err },
		OnRetry:     func(ctx context.Context, e hooks.Event) error { note(ctx, e); return err },
		OnSuccess:   note,
		OnGiveUp:    note,
	}
}

func TestChainCallsInOrderUntilOneObjects(t *testing.T) {
	for name, c := range map[string]struct {
		retry bool
		err   error
		want  string
	}{
		"all agree": {true, nil, "abc abc abc abc"},
		"a veto":    {false, nil, "ab abc abc abc"},
		"an error":  {true, errDown, "ab ab abc abc"},
	} {
		t.Run(name, func(t *testing.T) {
			var calls string
			chain := hooks.Chain(
				recorder(&calls, " a", true, nil), hooks.Hooks{}, recorder(&calls, "b", c.retry, c.err), recorder(&calls, "c", true, nil))

			retry, err := chain.ShouldRetry(t.Context(), hooks.Event{})
			require.Equal(t, c.retry && c.err == nil, retry)
			require.Equal(t, c.err, err)
			require.Equal(t, c.err, chain.OnRetry(t.Context(), hooks.Event{}))
			chain.OnSuccess(t.Context(), hooks.Event{})
			chain.OnGiveUp(t.Context(), hooks.Event{})
			require.Equal(t, " "+c.want, calls)
		})
	}
}

func TestChainLeavesUnusedCallbacksNil(t *testing.T) {
	require.Zero(t, hooks.Chain())
	only := hooks.Hooks{OnGiveUp: func(context.Context, hooks.Event) {}}
	chain := hooks.Chain(only, hooks.Hooks{}, only)
	require.NotNil(t, chain.OnGiveUp)
	chain.OnGiveUp = nil
	require.Zero(t, chain)
}

func TestOutcomesHaveStableNames(t *testing.T) {
	for _, c := range []struct {
		outcome hooks.Outcome
		name    string
		failed  bool
	}{
		{hooks.Pending, "pending", false},
		{hooks.Succeeded, "succeeded", false},
		{hooks.Exhausted, "exhausted", true},
		{hooks.Declined, "declined", true},
		{hooks.Expired, "expired", true},
		{hooks.OverBudget, "over_budget", true},
		{hooks.CallbackFailed, "callback_failed", true},
		{hooks.Panicked, "panicked", true},
		{hooks.Canceled, "canceled", false},
		{hooks.Superseded, "superseded", false},
	} {
		require.Equal(t, c.name, c.outcome.String())
		require.Equal(t, c.failed, c.outcome.Failed(), c.name)
		text, err := json.Marshal(c.outcome)
		require.NoError(t, err)
		require.Equal(t, `"`+c.name+`"`, string(text))
		var again hooks.Outcome
		require.NoError(t, json.Unmarshal([]byte(strings.ToUpper(string(text))), &again))
		require.Equal(t, c.outcome, again)
	}
}

func TestUnknownOutcomesAreRefused(t *testing.T) {
	unknown := hooks.Outcome(99)
	require.Equal(t, "Outcome(99)", unknown.String())
	_, err := unknown.MarshalText()
	require.ErrorContains(t, err, "99")
	require.ErrorContains(t, unknown.UnmarshalText([]byte("lost")), `"lost"`)
}
