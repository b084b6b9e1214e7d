package stage_test

import (
	"context"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestBadSettingsAreRefusedByName(t *testing.T) {
	echo := func(_ context.Context, item string) (string, error) { return item, nil }
	group := func(g stage.Grouping[string]) config { return config{Group: g} }
	for want, c := range map[string]config{
		`stage "fetch": Workers is -1; it must be 0 or more`: {Name: "fetch", Workers: -1},
		"stage: MaxPending is -1":                            {MaxPending: -1},
		"Grace is -1s":                                       {Grace: -sec},
		"MaxAttempts is -1":                                  {Policy: stage.Policy{MaxAttempts: -1}},
		"Dedupe is set without Key":                          {Dedupe: true},
		"Dedupe and Ordered":                                 {Dedupe: true, Key: prefix, Ordered: true},
		"Group.Workers is -1":                                group(stage.Grouping[string]{Of: prefix, Workers: -1}),
		"Group.Every is -1s":                                 group(stage.Grouping[string]{Of: prefix, Every: -sec}),
		"Group.Workers is 2 without Group.Of":                group(stage.Grouping[string]{Workers: 2}),
		"Group.Every is 1s without Group.Of":                 group(stage.Grouping[string]{Every: sec}),
		"Group.MaxBacklog is -1":                             group(stage.Grouping[string]{Of: prefix, MaxBacklog: -1}),
		"Group.MaxBacklog is 2 without Group.Of":             group(stage.Grouping[string]{MaxBacklog: 2}),
		"Group.Breaker is set without Group.Of":              group(stage.Grouping[string]{Breaker: &stage.BreakerConfig{}}),
		"Group.Breaker.MaxHold is -1s":                       group(stage.Grouping[string]{Of: prefix, Breaker: &stage.BreakerConfig{MaxHold: -sec}}),
		"Group.Breaker.Clock is set":                         group(stage.Grouping[string]{Of: prefix, Breaker: &stage.BreakerConfig{Clock: clock.NewMock()}}),
		"Breaker and Group.Breaker":                          {Breaker: new(stage.Breaker), Group: stage.Grouping[string]{Of: prefix, Breaker: &stage.BreakerConfig{}}},
		"Quota.Cost is set without":                          {Quota: stage.Quota[string]{Cost: length}},
		"Quota.Limiter is set without":                       {Quota: stage.Quota[string]{Limiter: new(tokens)}},
		"Quota.Limiter is a nil":                             {Quota: stage.Quota[string]{Cost: length, Limiter: (*tokens)(nil)}},
		"BreakerConfig.Threshold is -1":                      {Breaker: stage.NewBreaker(stage.BreakerConfig{Threshold: -1})},
		"BreakerConfig.Cooldown is -1s":                      {Breaker: stage.NewBreaker(stage.BreakerConfig{Cooldown: -sec})},
	} {
		_, err := stage.Retry(echo, c).Start(t.Context(), make(chan string))
		require.ErrorContains(t, err, want)
		require.Equal(t, err, c.Validate())
	}
	require.NoError(t, config{}.Validate())
	_, err := stage.Retry[string, string](nil, config{}).Start(t.Context(), make(chan string))
	require.ErrorContains(t, err, "fn is nil")
	_, err = stage.Retry(echo, config{}).Start(t.Context(), nil)
	require.ErrorContains(t, err, "input channel is nil")
}

type nilStrategy struct{ delay time.Duration }

func (s *nilStrategy) Delay(strategy.Attempt) (time.Duration, error) { return s.delay, nil }

func TestANilValueInAnInterfaceIsRefusedByName(t *testing.T) {
	for want, c := range map[string]config{
		"Limiter is a nil *stage_test.pacer":      {Limiter: (*pacer)(nil)},
		"Limiter is a nil stage_test.limiterFunc": {Limiter: limiterFunc(nil)},
		"Journal is a nil":                        {Journal: (*journal)(nil)},
		"Policy.Clock is a nil":                   {Policy: stage.Policy{Clock: (*clock.Mock)(nil)}},
		"Policy.Backoff: it holds a nil":          {Policy: stage.Policy{Backoff: (*nilStrategy)(nil)}},
		"BreakerConfig.Clock is a nil":            {Breaker: stage.NewBreaker(stage.BreakerConfig{Clock: (*clock.Mock)(nil)})},
	} {
		require.ErrorContains(t, c.Validate(), want)
	}
}
