package outbox_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// runStage starts a plain stage in place of the outbox, and returns its Put.
func (r *rig) runStage(c config) (put func(...string)) {
	service, in := r.service(), make(chan string)
	s := stage.Retry(func(ctx context.Context, item string) (int, error) { return 0, service(ctx, item) }, c)
	results, err := s.Start(r.Context(), in)
	require.NoError(r, err)
	go func() {
		for range results {
			continue
		}
	}()
	r.stopRun = func() error {
		s.Close()
		return nil
	}
	return func(items ...string) {
		for _, item := range items {
			in <- item
		}
		synctest.Wait()
	}
}

func TestKeysDedupeAndGroupsWorkAsInAStage(t *testing.T) {
	type failures = map[string][]error
	type grouping = stage.Grouping[string]
	hint, finalHint := strategy.RetryAfter(errDown, time.Hour), strategy.RetryAfter(errRefused, time.Hour)
	keyed, deduped := config{Key: keyOf}, config{Key: keyOf, Dedupe: true}

	// Each call takes a second, a retry waits for a minute, and there are four workers.
	// The input is items, and times to let pass between them.
	for name, tc := range map[string]struct {
		c     config
		fail  failures
		input string
		want  string
	}{
		"the calls of a key do not overlap": {keyed, nil, "a1 a2 b1", "a1#1@0s b1#1@0s a2#1@1s"},
		"a key waits for a retry":           {keyed, failures{"a1": {errDown}}, "a1 a2", "a1#1@0s a1#2@1m1s a2#1@1m2s"},
		"a key goes on after a failure":     {keyed, failures{"a1": {errRefused}}, "a1 a2", "a1#1@0s a2#1@1s"},
		"the empty string is no key":        {deduped, nil, "1 2", "1#1@0s 2#1@0s"},
		"a hint holds only its key":         {keyed, failures{"a1": {hint}}, "a1 2s b1", "a1#1@0s b1#1@2s a1#2@1h1m1s"},

		"a running item has one successor":      {deduped, nil, "a1 a2 a3", "a1#1@0s a3#1@1s"},
		"a replacement keeps the due time":      {deduped, failures{"a1": {errDown}}, "a1 5s a2 5s a3", "a1#1@0s a3#1@1m1s"},
		"a successor waits out a failed call":   {deduped, failures{"a1": {errDown}}, "a1 a2", "a1#1@0s a2#1@1m1s"},
		"a successor waits out a final hint":    {deduped, failures{"a1": {finalHint}}, "a1 a2", "a1#1@0s a2#1@1h0m1s"},
		"a successor follows a refusal at once": {deduped, failures{"a1": {errRefused}}, "a1 a2", "a1#1@0s a2#1@1s"},
		"a replacement keeps its place": {
			config{Key: keyOf, Dedupe: true, Workers: 1}, nil, "a1 b1 c1 b2", "a1#1@0s b2#1@1s c1#1@2s",
		},

		"a group keeps to its workers": {
			config{Group: grouping{Of: keyOf, Workers: 2}}, nil, "a1 a2 a3 a4 a5 b1", "a1#1@0s a2#1@0s b1#1@0s a3#1@1s a4#1@1s a5#1@2s",
		},
		"groups take turns": {
			config{Workers: 1, Group: grouping{Of: keyOf}}, nil, "c1 a1 a2 a3 b1 b2", "c1#1@0s a1#1@1s b1#1@2s a2#1@3s b2#1@4s a3#1@5s",
		},
		"a group's calls start Every apart": {
			config{Group: grouping{Of: keyOf, Every: 300 * time.Millisecond}}, nil, "a1 a2 a3 b1", "a1#1@0s b1#1@0s a2#1@300ms a3#1@600ms",
		},
		"Every outlasts a group's items": {
			config{Group: grouping{Of: keyOf, Every: time.Hour}}, nil, "a1 5s a2", "a1#1@0s a2#1@1h0m0s",
		},
		"a hint holds its group": {
			config{Group: grouping{Of: keyOf, Workers: 1}}, failures{"a1": {hint}}, "a1 a2 5s b1", "a1#1@0s b1#1@5s a2#1@1h0m1s a1#2@1h1m1s",
		},
		"a hint outlasts an item that gives up": {
			config{Group: grouping{Of: keyOf}}, failures{"a1": {finalHint}}, "a1 5s a2", "a1#1@0s a2#1@1h0m1s",
		},
		"a key keeps its order across groups": {
			config{Key: lastByte, Group: grouping{Of: keyOf}}, failures{"a1": {finalHint}}, "a1 5s a2 b2 b3", "a1#1@0s b3#1@5s a2#1@1h0m1s b2#1@1h0m2s",
		},
		"a replacement stays in a held group": {
			config{Key: lastByte, Dedupe: true, Group: grouping{Of: keyOf}}, failures{"a1": {finalHint}}, "a1 5s a2 a12", "a1#1@0s a12#1@1h0m1s",
		},
	} {
		for target, start := range map[string]func(*rig, config) func(...string){
			"stage":  (*rig).runStage,
			"outbox": func(r *rig, c config) func(...string) { r.run(c); return r.put },
		} {
			t.Run(name+"/"+target, func(t *testing.T) {
				map[string]func(*testing.T, func(*rig)){"stage": withFile, "outbox": withRig}[target](t, func(r *rig) {
					r.failing(tc.fail)
					answer, c := r.answer, tc.c
					r.answer = func(ctx context.Context, item string, attempt int) error {
						time.Sleep(time.Second)
						return answer(ctx, item, attempt)
					}
					if c.Workers == 0 {
						c.Workers = 4
					}
					c.Policy.Backoff, c.Policy.MaxRetryAfter = strategy.Fixed(time.Minute), time.Hour
					put := start(r, c)
					for word := range strings.FieldsSeq(tc.input) {
						if pause, err := time.ParseDuration(word); err == nil {
							r.pass(pause)
						} else {
							put(word)
						}
					}
					r.pass(3 * time.Hour)
					want := tc.want
					if r.pool != nil && strings.HasSuffix(name, "across groups") { // There a key is scoped to its group.
						want = "a1#1@0s b2#1@5s b3#1@5s a2#1@1h0m1s"
					}
					require.ElementsMatch(r, strings.Fields(want), r.takeCalls())
				})
			})
		}
	}
}
