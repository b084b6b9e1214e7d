package stage_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestSameKey(t *testing.T) {
	t.Parallel()
	sameKey := batching{Size: 4, Linger: time.Minute, SameKey: true}
	keyed := config{Key: prefix, Workers: 4, Policy: every(sec)}
	virtually(t, "batches stay large under Zipf keys, and each key is in order", func(t *testing.T) {
		var mu sync.Mutex
		calls, last, n := 0, map[string]int{}, 10_000
		key := func(item string) string { name, _, _ := strings.Cut(item, "/"); return name }
		r := startBatch(t, batching{Size: 500, Linger: sec, SameKey: true}, config{Key: key, Workers: 4}, func(_ context.Context, items []string) ([]string, error) {
			time.Sleep(20 * ms)
			mu.Lock()
			defer mu.Unlock()
			calls++
			for _, item := range items {
				i, _ := strconv.Atoi(item[len(key(item))+1:])
				if i < last[key(item)] {
					return nil, strategy.Permanent(errOther)
				}
				last[key(item)] = i
			}
			return items, nil
		})
		finish, zipf := r.collect(), rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 1, 10_000)
		for i := range n {
			r.in <- fmt.Sprint(zipf.Uint64(), "/", i)
			time.Sleep(ms)
		}
		finish()
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Succeeded: int64(n)})
		require.GreaterOrEqual(t, n/calls, 400)
	})
	virtually(t, "the items behind a failed one are sent again after it, at no cost", func(t *testing.T) {
		r := startBatch(t, sameKey, keyed, each(once(errDown, "a2"))).send("a1", "a2", "b1", "a3")
		all := r.wantEnd("a1 succeeded", "b1 succeeded", "a2 succeeded", "a3 succeeded")
		r.wantCalls("a1+a2+a3+b1@0s", "a2+a3@1s")
		require.Equal(t, []int{2, 1}, []int{all[2].Attempts, all[3].Attempts})
	})
	virtually(t, "also if it gives up", func(t *testing.T) {
		r := startBatch(t, sameKey, keyed, each(once(strategy.Permanent(errDown), "a1"))).send("a1", "a2", "a3", "a4")
		r.wantEnd("a1 declined", "a2 succeeded", "a3 succeeded", "a4 succeeded")
		r.wantCalls("a1+a2+a3+a4@0s", "a2+a3+a4@0s")
	})
	virtually(t, "a batch that fails as a whole comes back in order, and keeps its key", func(t *testing.T) {
		r := startBatch(t, sameKey, keyed, func(ctx context.Context, items []string) ([]string, error) {
			return items, once(errDown, "a1")(ctx, items[0])
		}).send("a1", "a2", "a3", "a4", "a5")
		r.finish()
		r.wantCalls("a1+a2+a3+a4@0s", "a1+a2+a3+a4@1s", "a5@1s")
	})
	virtually(t, "Cancel ends all the items of a key in a call", func(t *testing.T) {
		r := startBatch(t, sameKey, keyed, each(taking(sec, succeed))).send("a1", "a2", "a3", "a4", "a5")
		r.Cancel("a")
		require.Len(t, r.finish(), 5)
		r.wantOutcomes(map[hooks.Outcome]int64{hooks.Canceled: 5})
	})
	virtually(t, "an item behind the first of its key keeps the wait that it was resumed with", func(t *testing.T) {
		c := keyed
		c.Journal = &journal{resume: map[string]stage.Progress{"a2": {Attempts: 1, Due: time.Now().Add(time.Hour)}}}
		r := startBatch(t, sameKey, c, echoAll).send("a1", "a2")
		r.finish()
		r.wantCalls("a1@0s", "a2@1h0m0s")
	})
	virtually(t, "the weight of the items behind the first fills a batch too", func(t *testing.T) {
		b := sameKey
		b.Weight, b.MaxWeight = length, 4
		startBatch(t, b, keyed, echoAll).send("a1", "a2").wantCalls("a1+a2@0s")
	})
}
