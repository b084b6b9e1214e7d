package stage_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// flakyRun sends numbers to a service that fails some calls by chance, and has one outage.
type flakyRun struct {
	config       stage.Config[int]
	items        int
	gap          time.Duration // between items
	sourceBound  int           // the most items that the source leaves unfinished; 0 means no limit
	flakyPercent int           // of calls; an item fails by chance twice at most
	badEvery     int           // every so many items always fail; 0 means none
	downAtItem   int           // the outage starts when this item is first called
	downFor      time.Duration
}

// play returns how many healthy items gave up, and how long the run took.
func (f flakyRun) play(t *testing.T) (lost int, took time.Duration) {
	t.Helper()
	var (
		mu      sync.Mutex
		upAt    time.Time
		chances = map[int]int{}
	)
	isBad := func(item int) bool { return f.badEvery > 0 && item%f.badEvery == f.badEvery-1 }
	call := func(ctx context.Context, item int) (int, error) {
		err := clockutil.Sleep(ctx, nil, 2*ms)
		mu.Lock()
		defer mu.Unlock()
		if item == f.downAtItem && upAt.IsZero() {
			upAt = time.Now().Add(f.downFor)
		}
		switch {
		case time.Now().Before(upAt):
			return 0, errUnavailable
		case isBad(item):
			return 0, errDown
		case chances[item] < 2 && rand.New(rand.NewPCG(uint64(item), uint64(chances[item]))).IntN(100) < f.flakyPercent:
			chances[item]++
			return 0, errDown
		}
		return item, err
	}

	c := f.config
	c.Workers, c.Policy.Rand = 16, strategy.Seeded(1)
	if c.Group.Breaker == nil {
		c.Breaker = new(stage.Breaker)
	}
	in, began := make(chan int), time.Now()
	results, err := stage.Retry(call, c).Start(t.Context(), in)
	require.NoError(t, err)
	if f.sourceBound == 0 {
		f.sourceBound = f.items
	}
	unfinished := make(chan struct{}, f.sourceBound)
	go func() {
		defer close(in)
		for item := range f.items {
			unfinished <- struct{}{}
			in <- item
			time.Sleep(f.gap)
		}
	}()
	for r := range results {
		<-unfinished
		if r.Outcome != hooks.Succeeded && !isBad(r.Input) {
			lost++
		}
	}
	return lost, time.Since(began)
}

func keysOf(n int) func(int) string { return func(item int) string { return strconv.Itoa(item % n) } }

// blockable has the settings under which a few failing items keep all others from being called.
var blockable = map[string]stage.Config[int]{
	"3 keys":  {Key: keysOf(3)},
	"10 keys": {Key: keysOf(10)},
	"groups":  {Key: keysOf(40), Group: stage.Grouping[int]{Of: keysOf(4), Breaker: &stage.BreakerConfig{}}},
}

func TestAChanceFailureAfterAnOutageIsRetried(t *testing.T) {
	for _, downFor := range []time.Duration{3 * sec, 2 * time.Minute} {
		for at := 100; at < 200; at += 17 {
			virtually(t, fmt.Sprint("down for ", downFor, " at item ", at), func(t *testing.T) {
				lost, _ := flakyRun{items: 330, gap: sec, flakyPercent: 20, downAtItem: at, downFor: downFor}.play(t)
				require.Zero(t, lost)
			})
		}
	}
}

func TestAChanceFailureBeforeAnOutageDoesNotMakeAnItemBad(t *testing.T) {
	// The other keys can run 2,000 items ahead of the one that starts the outage, and the input must not have ended by then.
	run := flakyRun{items: 4300, flakyPercent: 10, downAtItem: 2097, downFor: 2 * time.Minute}
	for name, c := range blockable {
		virtually(t, name+" in a full stage", func(t *testing.T) {
			f := run
			f.config, f.config.MaxPending = c, 200
			lost, _ := f.play(t)
			require.Zero(t, lost)
		})
		virtually(t, name+" behind a source with a bound", func(t *testing.T) {
			f := run
			f.config, f.sourceBound = c, 200
			lost, _ := f.play(t)
			require.Zero(t, lost)
		})
	}

	run.items, run.config.Ordered = 3000, true
	virtually(t, "Ordered in a full stage", func(t *testing.T) {
		f := run
		f.config.MaxPending = 500
		lost, _ := f.play(t)
		require.Zero(t, lost)
	})
	virtually(t, "Ordered behind a source with a bound, where one item must make way", func(t *testing.T) {
		f := run
		f.sourceBound = 500
		lost, _ := f.play(t)
		require.LessOrEqual(t, lost, 1)
	})
}

func TestBadItemsAmongChanceFailuresBlockNoStageForLong(t *testing.T) {
	for name, c := range blockable {
		for _, badEvery := range []int{11, 211} {
			virtually(t, fmt.Sprint(name, ", one bad item in ", badEvery), func(t *testing.T) {
				c.MaxPending = 500
				lost, took := flakyRun{config: c, items: 2000, flakyPercent: 10, badEvery: badEvery}.play(t)
				require.Zero(t, lost)
				require.Less(t, took, 30*sec+time.Duration(2000/badEvery)*3*sec, "a full stage waits 3 quiet seconds here")
			})
		}
	}
}

func TestABadItemWhoseKeyFillsTheStageGivesUp(t *testing.T) {
	virtually(t, "", func(t *testing.T) {
		r := start(t, withBreaker(config{Key: prefix, MaxPending: 640}), failBad)
		finish := r.collect()
		for _, item := range append(append([]string{"a-bad"}, numbered("a", 640)...), "b") {
			r.in <- item
		}
		pass(5 * sec)
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Exhausted: 1, hooks.Succeeded: 641})
		finish()
	})
	virtually(t, "and an outage can use all of MaxPending", func(t *testing.T) {
		r := start(t, withBreaker(config{Key: prefix, MaxPending: 640}), always(errUnavailable))
		for _, item := range numbered("a", 640) {
			r.in <- item
		}
		pass(time.Minute)
		require.Equal(t, 640, r.Stats().Pending)
	})
}

func TestABreakerWaitsOutAMaintenanceThatTheServerAnnounces(t *testing.T) {
	const maintenance = 50 * time.Minute
	for name, c := range map[string]struct {
		config config
		want   hooks.Outcome
	}{
		"a breaker":                {config{Breaker: new(stage.Breaker)}, hooks.Succeeded},
		"a breaker for each group": {config{Group: stage.Grouping[string]{Of: prefix, Breaker: new(stage.BreakerConfig)}}, hooks.Succeeded},
		"no breaker":               {config{}, hooks.Expired},
		"a shorter MaxHold":        {config{Breaker: stage.NewBreaker(stage.BreakerConfig{MaxHold: 30 * time.Minute})}, hooks.Expired},
		"a shorter MaxRetryAfter":  {config{Breaker: new(stage.Breaker), Policy: stage.Policy{MaxRetryAfter: time.Minute}}, hooks.Expired},
	} {
		virtually(t, name, func(t *testing.T) {
			upAt := time.Now().Add(maintenance)
			c.config.Workers = 64
			r := start(t, c.config, taking(10*ms, func(context.Context, string) error {
				if left := time.Until(upAt); left > 0 {
					return strategy.RetryAfter(errDown, left)
				}
				return nil
			}))
			results := r.send(numbered("a", 50)...).finish()
			require.Len(t, results, 50)
			require.Equal(t, c.want, results[0].Outcome)
			for _, result := range results {
				require.True(t, c.want != hooks.Succeeded || result.Err == nil, "%s: %v", result.Input, result.Err)
			}
		})
	}
}
