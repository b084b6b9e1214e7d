package clockutil_test

import (
	"context"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/clockutil"
)

// slippery is a mock that keeps its timers, and moves on just before the first is armed.
type slippery struct {
	*clock.Mock
	slip   time.Duration
	timers []*clock.Timer
}

func (s *slippery) AfterFunc(d time.Duration, f func()) *clock.Timer {
	if d <= 0 {
		panic("a mock cannot arm this")
	}
	for _, timer := range s.timers {
		if timer.Stop() {
			panic("two timers are armed")
		}
	}
	if len(s.timers) == 0 && s.slip > 0 {
		s.Add(s.slip)
	}
	s.timers = append(s.timers, s.Mock.AfterFunc(d, f))
	return s.timers[len(s.timers)-1]
}

func TestSleep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		require.NoError(t, clockutil.Sleep(t.Context(), nil, time.Hour))
		require.Equal(t, time.Hour, time.Since(began))

		mock := &slippery{Mock: clock.NewMock()}
		require.NoError(t, clockutil.Sleep(t.Context(), mock, 0))
		require.NoError(t, clockutil.Sleep(t.Context(), mock, -time.Second))
		require.Empty(t, mock.timers)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.Equal(t, context.DeadlineExceeded, clockutil.Sleep(ctx, mock, math.MaxInt64))
		require.False(t, mock.timers[0].Stop(), "the timer is freed")
		require.Equal(t, context.DeadlineExceeded, clockutil.Sleep(ctx, mock, 0))
	})
}

func TestAMockThatMovesDuringTheArmingMakesNoWaitLate(t *testing.T) {
	for _, slip := range []time.Duration{time.Minute, 2 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			mock, done := &slippery{Mock: clock.NewMock(), slip: slip}, make(chan error, 1)
			go func() { done <- clockutil.Sleep(t.Context(), mock, time.Hour) }()
			time.Sleep(time.Second)
			if slip < time.Hour {
				mock.Add(time.Hour - slip - 1)
				require.Empty(t, done)
				mock.Add(1)
			}
			require.Len(t, done, 1)
		})
	}
}

// hasty is a clock on which an hour takes a second.
type hasty struct {
	clock.Clock
	began time.Time
}

func (h hasty) Now() time.Time                  { return h.began.Add(3600 * time.Since(h.began)) }
func (h hasty) Since(t time.Time) time.Duration { return h.Now().Sub(t) }

func (h hasty) AfterFunc(d time.Duration, f func()) *clock.Timer {
	return h.Clock.AfterFunc(d/3600, f)
}

func TestEveryWaitGoesThroughAClockThatWrapsAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := hasty{clock.New(), time.Now()}
		timers := clockutil.NewTimers[int](c)
		for i := range 3 {
			timers.Schedule(i, time.Hour)
			require.Equal(t, []int{i}, next(t, timers))
		}
		require.Equal(t, 3*time.Second, time.Since(c.began))
	})
}

func next[T any](t *testing.T, timers *clockutil.Timers[T]) []T {
	batch, err := timers.Next(t.Context(), nil)
	require.NoError(t, err)
	return batch
}

func TestTimersHandOverDueValuesInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		timers, began := clockutil.NewTimers[string](nil), time.Now()
		timers.Schedule("late", time.Hour)
		timers.Schedule("b", time.Second+1)
		timers.Schedule("c", time.Second+1)
		timers.Schedule("a", time.Second)
		timers.Schedule("now", -time.Hour)
		require.Equal(t, []string{"now"}, next(t, timers))
		time.Sleep(time.Minute)
		require.Equal(t, []string{"a", "b", "c"}, next(t, timers))
		require.Equal(t, 1, timers.Len())
		require.Equal(t, []string{"late"}, next(t, timers))
		require.Equal(t, time.Hour, time.Since(began))
	})
}

func TestAHandleNamesOneValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		timers := clockutil.NewTimers[string](nil)
		old := timers.Schedule("old", time.Hour)
		value, ok := timers.Cancel(old)
		require.True(t, ok)
		require.Equal(t, "old", value)

		moved := timers.Schedule("moved", time.Hour)
		timers.Schedule("other", time.Minute)
		for _, stale := range []clockutil.Handle{old, {}} {
			_, ok = timers.Cancel(stale)
			require.False(t, ok || timers.Reschedule(stale, 0))
		}
		require.True(t, timers.Reschedule(moved, time.Second))
		require.Equal(t, []string{"moved"}, next(t, timers))
		require.False(t, timers.Reschedule(moved, 0))
	})
}

func TestWaitersSeeValuesThatAreScheduledLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		timers, began := clockutil.NewTimers[time.Duration](nil), time.Now()
		timers.Schedule(time.Hour, time.Hour)
		var waiters sync.WaitGroup
		for range 3 {
			waiters.Go(func() { require.Equal(t, next(t, timers), []time.Duration{time.Since(began)}) })
		}
		for _, d := range []time.Duration{time.Minute, 0} {
			synctest.Wait()
			timers.Schedule(d, d)
		}
		waiters.Wait()
	})
}

func TestTimersArmOneTimerAndNoneWhenEmptyOrCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mock := &slippery{Mock: clock.NewMock()}
		timers := clockutil.NewTimers[int](mock)
		ctx, cancel := context.WithCancel(t.Context())
		var waiter sync.WaitGroup
		waiter.Go(func() {
			pending, err := timers.Next(ctx, []int{0})
			require.Equal(t, context.Canceled, err)
			require.Equal(t, []int{0, 1, 2, 3}, pending)
		})
		synctest.Wait()
		timers.Cancel(timers.Schedule(9, time.Hour))
		require.False(t, mock.timers[0].Stop())

		for i := 3; i > 0; i-- {
			timers.Schedule(i, time.Duration(i)*time.Hour)
		}
		cancel()
		waiter.Wait()
		for _, timer := range mock.timers {
			require.False(t, timer.Stop())
		}
		require.Zero(t, timers.Len())
	})
}

func TestTimersFollowAMock(t *testing.T) {
	mock := clock.NewMock()
	timers := clockutil.NewTimers[int](mock)
	for i := range 50 {
		timers.Schedule(i, time.Duration(i+1)*time.Hour)
	}
	var mover sync.WaitGroup
	defer mover.Wait()
	mover.Go(func() { mock.Add(50 * time.Hour) })
	var all []int
	for len(all) < 50 {
		all = append(all, next(t, timers)...)
	}
	require.IsIncreasing(t, all)
}

func TestWarmTimersAllocateNothing(t *testing.T) {
	timers, batch, ctx := clockutil.NewTimers[int](clock.NewMock()), make([]int, 0, 100), t.Context()
	require.Zero(t, testing.AllocsPerRun(10, func() {
		for i := range 100 {
			timers.Cancel(timers.Schedule(i, time.Hour))
			timers.Reschedule(timers.Schedule(i, time.Hour), 0)
		}
		batch, _ = timers.Next(ctx, batch[:0])
	}))
	require.Len(t, batch, 100)
}
