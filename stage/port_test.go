package stage_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/port"
	"github.com/retrypipe/retrypipe/stage"
)

// portRig is a stage that is used through its port.
type portRig struct {
	port.Port[string, result]
	stage *stage.Stage[string, string]
}

func openPort(t *testing.T, c config, o port.Options, b behaviour) portRig {
	s := stage.Retry(upper(b), c)
	d, err := port.Open(t.Context(), s, o)
	require.NoError(t, err)
	t.Cleanup(func() { s.Close() })
	return portRig{d, s}
}

// SendAll sends items until one is refused, and returns how many were taken. tags may be nil.
func (d portRig) SendAll(items []string, tags []port.Tag) int {
	tags = append(tags, make([]port.Tag, len(items))...)
	for i, item := range items {
		if !d.Send(item, tags[i]) {
			return i
		}
	}
	return len(items)
}

// next returns the next n results, by tag.
func (d portRig) next(n int) map[port.Tag]result {
	all := map[port.Tag]result{}
	for len(all) < n {
		results, tags := d.Receive()
		for i, r := range results {
			all[tags[i]] = r
		}
	}
	return all
}

// tappedClock calls tap at each reading of a stage's timeline.
type tappedClock struct {
	clock.Clock
	tap func()
}

func (c tappedClock) Since(t time.Time) time.Duration {
	c.tap()
	return c.Clock.Since(t)
}

func TestThePort(t *testing.T) {
	tagged, indexed := port.Options{Tagged: true}, port.Options{Tagged: true, Indexed: true}
	virtually(t, "a result has its item's tag, and a lone item is not kept waiting", func(t *testing.T) {
		d := openPort(t, config{}, tagged, succeed)
		require.True(t, d.Send("a", 1))
		require.Equal(t, "A", d.next(1)[1].Value)
		require.Equal(t, 2, d.SendAll([]string{"b", "c"}, []port.Tag{2, 3}))
		require.Equal(t, "C", d.next(2)[3].Value)
		d.CloseInput()
		results, _ := d.Receive()
		require.Empty(t, results)
	})
	t.Run("in a race with a stop, an item is either refused or comes out", func(t *testing.T) {
		for range 200 {
			d := openPort(t, config{Workers: 2}, port.Options{}, succeed)
			taken := make(chan int)
			go func() {
				n := 0
				for d.Send("a", nil) {
					n += 1 + d.SendAll(repeat("a", 3), nil)
				}
				taken <- n
			}()
			received := 0
			for results, _ := d.Receive(); len(results) > 0; results, _ = d.Receive() {
				received += len(results)
				d.Stop(errOther)
			}
			require.Equal(t, <-taken, received)
			require.ErrorIs(t, d.stage.Err(), errOther)
		}
	})
	t.Run("an item that comes after the end is refused, also if another goroutine has the lock then", func(t *testing.T) {
		entered, ended := make(chan struct{}), make(chan struct{})
		var underLock atomic.Bool
		d := openPort(t, config{
			Deadline: func(string) time.Time { // With this, the stage reads its clock whenever it takes its lock.
				close(entered)
				<-ended
				return time.Time{}
			},
			Policy: stage.Policy{Clock: tappedClock{clock.New(), func() {
				if underLock.Swap(false) {
					close(ended)
					time.Sleep(50 * ms) // The sender gets as far as the lock.
				}
			}}},
		}, port.Options{}, succeed)
		taken := make(chan bool)
		go func() { taken <- d.Send("a", nil) }()
		<-entered
		d.Stop(errOther)
		results, _ := d.Receive()
		require.Empty(t, results)
		underLock.Store(true)
		d.stage.Stats()
		require.False(t, <-taken)
	})
	virtually(t, "bad settings are refused", func(t *testing.T) {
		_, err := port.Open(t.Context(), stage.Retry(upper(succeed), config{Workers: -1}), tagged)
		require.ErrorContains(t, err, "Workers")
	})
	virtually(t, "one item can be recalled, cancelled or retried", func(t *testing.T) {
		d := openPort(t, config{Policy: every(time.Hour)}, indexed, once(errDown))
		d.SendAll([]string{"a", "b", "c"}, []port.Tag{1, 2, 3})
		synctest.Wait()
		require.True(t, d.Recall(1) && d.Cancel(2) && d.RetryNow(3))
		all := d.next(2)
		require.Equal(t, "C", all[3].Value)
		require.ErrorIs(t, all[2].Err, stage.ErrWithdrawn)
		require.False(t, port.Stopped(all[2].Outcome, all[2].Err))
		require.False(t, d.Recall(1) || d.Cancel(2) || d.RetryNow(3))
		require.Zero(t, d.stage.Stats().Pending)
	})
	virtually(t, "a parked item leaves in place of its wait", func(t *testing.T) {
		d := openPort(t, config{Policy: every(time.Hour)}, port.Options{Tagged: true, Park: true}, always(errDown))
		d.Send("a", 1)
		require.Equal(t, result{Input: "a", Err: errDown, Attempts: 1}, d.next(1)[1])
	})
	virtually(t, "with NeverWait, Send takes an item without room", func(t *testing.T) {
		d := openPort(t, config{MaxPending: 1}, port.Options{Tagged: true, NeverWait: true}, taking(sec, succeed))
		require.True(t, d.Room() == 1 && d.Send("a", 1) && d.Room() == 0 && d.Send("b", 2))
		d.next(1)
		require.Empty(t, d.RoomSignal())
		d.next(1)
		require.Len(t, d.RoomSignal(), 1)
	})
	virtually(t, "a default breaker is one for each group, and NoBreaker turns it off", func(t *testing.T) {
		for want, c := range []config{{Breaker: stage.NoBreaker}, {}, {Group: stage.Grouping[string]{Of: prefix}}} {
			d := openPort(t, c, port.Options{DefaultBreaker: true}, always(errDown))
			d.SendAll(append(repeat("a", 9), repeat("b", 9)...), nil)
			pass(sec)
			require.Equal(t, want, d.stage.Stats().OpenBreakers)
		}
	})
	virtually(t, "with Shed, an open breaker ends all items but the probes", func(t *testing.T) {
		c := guarded(1, 1)
		c.Policy = every(sec)
		d := openPort(t, c, port.Options{Tagged: true, Shed: true}, failBad)
		d.SendAll([]string{"bad", "a"}, []port.Tag{1, 2})
		for _, r := range d.next(2) {
			require.ErrorIs(t, r.Err, stage.ErrBreakerOpen)
		}
		pass(time.Minute)
		d.Send("b", 3)
		require.NoError(t, d.next(1)[3].Err)
	})
	virtually(t, "with Shed, the other groups' items do not wait for one group's probe", func(t *testing.T) {
		c := guarded(1, 2)
		c.Group.Of, c.Gate = prefix, new(stage.Gate)
		d := openPort(t, c, port.Options{Shed: true}, byName)
		d.Send("fail", nil)
		pass(time.Minute)
		c.Gate.Pause()
		d.SendAll([]string{"slow", "ok"}, nil)
		synctest.Wait()
		c.Gate.Resume()
		synctest.Wait()
		require.EqualValues(t, 1, d.stage.Stats().Outcomes[hooks.Declined])
	})
	virtually(t, "MaxHold serves a breaker that has none", func(t *testing.T) {
		d, began := openPort(t, config{}, port.Options{Tagged: true, DefaultBreaker: true, MaxHold: 24 * time.Hour}, always(errUnavailable)), time.Now()
		d.Send("a", 1)
		require.Equal(t, hooks.Expired, d.next(1)[1].Outcome)
		require.InDelta(t, 24*time.Hour, time.Since(began), float64(time.Minute))
	})
	virtually(t, "an item that was parked for as long as MaxHold is not held as well", func(t *testing.T) {
		c := withBreaker(config{Journal: &journal{resume: map[string]stage.Progress{"a": {Attempts: 3, Began: time.Now().Add(-time.Hour), Due: time.Now()}}}})
		d := openPort(t, c, port.Options{Tagged: true, Park: true}, always(errDown))
		d.Send("a", 1)
		got := d.next(1)[1]
		require.Equal(t, []any{4, hooks.Expired}, []any{got.Attempts, got.Outcome})
	})
	virtually(t, "a parked item keeps its strikes, and gets one if a call has succeeded meanwhile", func(t *testing.T) {
		j := &journal{resume: map[string]stage.Progress{}}
		d := openPort(t, withBreaker(config{Journal: j, Policy: every(sec)}), port.Options{Tagged: true, Park: true}, failBad)
		for attempt := 1; ; attempt++ {
			d.Send("bad", 1)
			if got := d.next(1)[1]; got.Outcome != hooks.Pending {
				require.Equal(t, result{Input: "bad", Err: errDown, Attempts: 4, Outcome: hooks.Exhausted}, got)
				return
			}
			j.resume["bad"] = j.last().Progress
			require.Equal(t, attempt, j.last().Progress.Strikes)
			pass(sec)
			d.Send("good", 2)
			d.next(1)
		}
	})
	virtually(t, "Down tells of a group's breaker, and KeysPerGroup lets an equal key of another group go on", func(t *testing.T) {
		c := config{Key: func(string) string { return "key" }, Policy: every(0)}
		c.Group = stage.Grouping[string]{Of: prefix, Breaker: &stage.BreakerConfig{Threshold: 1, Cooldown: time.Minute}}
		d := openPort(t, c, port.Options{Tagged: true, KeysPerGroup: true}, failBad)
		d.SendAll([]string{"a-bad", "b"}, []port.Tag{1, 2})
		require.NoError(t, d.next(1)[2].Err)
		pass(90 * sec)
		down, since, err := d.Down("a")
		require.Equal(t, []any{true, time.Minute, errDown}, []any{down, since, err})
		down, _, _ = d.Down("b")
		require.False(t, down)
	})
}

// valueContext cannot be the key of a map.
type valueContext struct {
	context.Context
	_ []int
}

func TestItemsEndWithTheirOwnContext(t *testing.T) {
	type tag struct{ ctx context.Context }
	own := port.Options{Tagged: true, Context: func(t port.Tag) context.Context { return t.(*tag).ctx }}
	for name, wrap := range map[string]func(context.Context) context.Context{
		"a standard one":         func(ctx context.Context) context.Context { return ctx },
		"one that is no pointer": func(ctx context.Context) context.Context { return valueContext{Context: ctx} },
	} {
		virtually(t, name, func(t *testing.T) {
			ctx, cancel := context.WithCancelCause(t.Context())
			d := openPort(t, config{Ordered: true, Workers: 2, Policy: every(time.Hour)}, own, func(ctx context.Context, item string) error {
				if item == "running" {
					<-ctx.Done()
					return ctx.Err()
				}
				return failBad(ctx, item)
			})
			other, running, waiting, early, late := new(tag), &tag{wrap(ctx)}, &tag{wrap(ctx)}, &tag{wrap(ctx)}, &tag{wrap(ctx)}
			d.SendAll([]string{"bad", "running", "bad", "early"}, []port.Tag{other, running, waiting, early})
			synctest.Wait()
			cancel(errOther)
			d.Send("late", late)

			began := time.Now()
			all := d.next(4)
			require.Zero(t, time.Since(began), "they do not wait for the first, though the stage is Ordered")
			require.Equal(t, hooks.Succeeded, all[early].Outcome)
			for _, gone := range []*tag{running, waiting, late} {
				require.True(t, port.OwnContextEnded(all[gone].Outcome, all[gone].Err))
				require.ErrorIs(t, all[gone].Err, errOther)
			}
			require.Zero(t, all[late].Attempts)
			require.NoError(t, d.stage.Err())
		})
	}
	virtually(t, "one whose earlier items have all finished", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		d := openPort(t, config{Policy: every(time.Hour)}, own, failBad)
		d.Send("good", &tag{ctx})
		d.next(1)
		d.Send("bad", &tag{ctx})
		synctest.Wait()
		cancel()
		synctest.Wait()
		require.EqualValues(t, 1, d.stage.Stats().Outcomes[hooks.Canceled])
	})
	virtually(t, "one that has ended, and still has a call running", func(t *testing.T) {
		ctx := within(t, sec)
		d := openPort(t, config{}, own, byWord)
		d.Send("slow", &tag{ctx})
		pass(sec)
		d.Send("late", &tag{ctx})
		synctest.Wait()
		require.EqualValues(t, 1, d.stage.Stats().Outcomes[hooks.Canceled])
	})
}
