package stage_test

import (
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// urgency is the priority of an item such as "a1!!".
func urgency(item string) int { return strings.Count(item, "!") }

// callOrder fills a paused stage, lets it run, and returns the items in the order of their calls.
func callOrder(t *testing.T, c config, b behaviour, items ...string) string {
	c.Gate = pausedGate()
	if c.Priority == nil {
		c.Priority = urgency
	}
	r := start(t, c, taking(sec, b)).send(items...)
	c.Gate.Resume()
	r.finish()
	var order []string
	for _, call := range r.calls() {
		item, _, _ := strings.Cut(call, "@")
		order = append(order, item)
	}
	return strings.Join(order, " ")
}

func TestPriority(t *testing.T) {
	virtually(t, "higher goes first, equals keep their order, and a retry keeps its priority", func(t *testing.T) {
		require.Equal(t, "d!! b! d!! e! a c", callOrder(t, config{Policy: every(500 * ms)}, once(errDown, "d!!"), "a", "b!", "c", "d!!", "e!"))
	})
	virtually(t, "any int will do", func(t *testing.T) {
		c := config{Priority: func(item string) int { return map[string]int{"min": math.MinInt, "max": math.MaxInt, "low": -1}[item] }}
		require.Equal(t, "max zero low min", callOrder(t, c, succeed, "min", "zero", "max", "low"))
	})
	virtually(t, "groups still take turns", func(t *testing.T) {
		require.Equal(t, "a2!! b2! a3! b1 a1", callOrder(t, config{Group: stage.Grouping[string]{Of: prefix}}, succeed, "a1", "a2!!", "a3!", "b1", "b2!"))
	})
	virtually(t, "the earlier items of a key inherit it, and the later ones do not", func(t *testing.T) {
		require.Equal(t, "b1 b2 b3!! c! b4! a b5", callOrder(t, config{Key: prefix}, succeed, "a", "b1", "c!", "b2", "b3!!", "b4!", "b5"))
	})
	virtually(t, "a replacement keeps the higher", func(t *testing.T) {
		require.Equal(t, "b2 c2! a", callOrder(t, config{Key: prefix, Dedupe: true}, succeed, "a", "b1!!", "c1", "b2", "c2!"))
	})
	virtually(t, "but not after Again, when it is also asked anew", func(t *testing.T) {
		var urgent atomic.Bool
		urgent.Store(true)
		c := config{Key: prefix, Dedupe: true, Gate: new(stage.Gate), Priority: func(item string) int {
			return map[bool]int{true: 1}[urgent.Load() || item == "b1"]
		}}
		r := start(t, c, taking(sec, always(strategy.Again(minute)))).send("a1", "b1")
		urgent.Store(false)
		pass(3 * sec)
		c.Gate.Pause()
		for _, s := range r.send("b2").Items() {
			require.Zero(t, s.Priority, s.Input)
		}
	})
	virtually(t, "an item that polls keeps what it has inherited", func(t *testing.T) {
		r := start(t, config{Key: prefix, Priority: urgency}, taking(sec, always(strategy.Again(minute)))).send("a1", "a2!!")
		pass(2 * sec)
		require.Equal(t, []int{2, 2}, []int{r.Items()[0].Priority, r.Items()[1].Priority})
	})
	virtually(t, "a batch takes the most urgent items", func(t *testing.T) {
		c := config{Priority: urgency, Gate: pausedGate()}
		r := startBatch(t, batching{Size: 2, Linger: sec}, c, each(succeed)).send("a", "b!", "c!!")
		c.Gate.Resume()
		pass(sec)
		r.wantCalls("c!!+b!@0s", "a@1s")
	})
	virtually(t, "an urgent prompt behind 20,000 waits for seconds, not for the quota of every worker", func(t *testing.T) {
		quota := stage.Quota[string]{Cost: func(string) int { return 1 }, Limiter: &rateLimit{interval: sec}}
		r := start(t, config{Workers: 64, Priority: urgency, Quota: quota}, succeed)
		go func() {
			for _, item := range numbered("", 20_000) {
				select {
				case r.in <- item:
				case <-t.Context().Done():
					return
				}
			}
		}()
		for range 5 {
			<-r.results
		}
		sent := time.Now()
		go func() { _ = r.Submit(t.Context(), "urgent!") }() // Its result shows that it got in.
		for res := range r.results {
			if res.Input == "urgent!" {
				break
			}
		}
		require.LessOrEqual(t, time.Since(sent), 3*sec)
		require.Greater(t, r.Stats().Pending, 9000)
	})
}
