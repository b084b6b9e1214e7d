package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/stage"
)

func Example() {
	main()
	// Output:
	// park 4 (order-2 paid): the payment is unknown
	// park 6 (order-2 shipped): an earlier event of its key was not applied
	// committed up to 7
	// map[order-1:[created paid shipped] order-2:[created] order-3:[created]]
}

// A store notes the offsets that a consumer applies, parks and commits.
type store struct {
	mu              sync.Mutex
	applied, parked map[string][]int
	commits         []int
}

var errDown = errors.New("down")

func newConsumer(fails func(context.Context, event) bool) (consumer, *store) {
	s := &store{applied: map[string][]int{}, parked: map[string][]int{}}
	return consumer{
		apply: func(ctx context.Context, e event) error {
			if fails(ctx, e) {
				return errDown
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			s.applied[e.key] = append(s.applied[e.key], e.offset)
			return nil
		},
		park:   func(e event, _ error) error { s.parked[e.key] = append(s.parked[e.key], e.offset); return nil },
		commit: func(offset int) error { s.commits = append(s.commits, offset); return nil },
	}, s
}

func TestEachKeyIsAppliedInOrderUpToItsFirstGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		var events []event
		var failures []int
		applied, parked := map[string][]int{}, map[string][]int{}
		for offset := range 2000 {
			key, fails := fmt.Sprint("k", random.IntN(40)), random.IntN(3)
			if random.IntN(100) == 0 {
				fails = stage.Unlimited
			}
			events, failures = append(events, event{offset: offset, key: key}), append(failures, fails)
			if fails == stage.Unlimited || parked[key] != nil {
				parked[key] = append(parked[key], offset)
			} else {
				applied[key] = append(applied[key], offset)
			}
		}

		c, s := newConsumer(func(ctx context.Context, e event) bool { return stage.AttemptNumber(ctx) <= failures[e.offset] })
		require.NoError(t, c.consume(t.Context(), feed(events...)))
		require.NotEmpty(t, parked)
		require.Equal(t, applied, s.applied)
		require.Equal(t, parked, s.parked)
		require.IsIncreasing(t, s.commits)
		require.Equal(t, 1999, s.commits[len(s.commits)-1])
	})
}

func TestAnOutageParksNoKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events []event
		for offset := range 100 {
			events = append(events, event{offset: offset, key: fmt.Sprint("k", offset%20)})
		}
		up := time.Now().Add(10 * time.Minute)
		c, s := newConsumer(func(context.Context, event) bool { return time.Now().Before(up) })
		require.NoError(t, c.consume(t.Context(), feed(events...)))
		require.Empty(t, s.parked)
		require.Equal(t, 99, s.commits[len(s.commits)-1])
	})
}

func abc() <-chan event { return feed(event{1, "a", ""}, event{2, "b", ""}, event{3, "c", ""}) }

func TestAKeyStaysParkedAfterARestart(t *testing.T) {
	c, s := newConsumer(func(context.Context, event) bool { return false })
	c.parked = []string{"b"}
	require.NoError(t, c.consume(t.Context(), abc()))
	require.Equal(t, map[string][]int{"a": {1}, "c": {3}}, s.applied)
	require.Equal(t, map[string][]int{"b": {2}}, s.parked)
}

func TestNoCommitPassesAnEventThatWasCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		c, s := newConsumer(func(ctx context.Context, e event) bool {
			if e.key == "b" {
				<-ctx.Done()
			}
			return e.key == "b"
		})
		require.ErrorIs(t, c.consume(ctx, abc()), context.DeadlineExceeded)
		require.Contains(t, s.applied, "c")
		require.Empty(t, s.parked)
		require.Equal(t, []int{1}, s.commits)
	})
}

func TestNoCommitPassesAnEventThatCouldNotBeParked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, s := newConsumer(func(_ context.Context, e event) bool { return e.key == "b" })
		full := errors.New("the disk is full")
		c.park = func(event, error) error { return full }
		require.ErrorIs(t, c.consume(t.Context(), abc()), full)
		require.Equal(t, []int{1}, s.commits)
	})
}
