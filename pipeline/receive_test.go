package pipeline_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

type answerFunc = func(context.Context, []int) error

// failingUntil returns fn, which fails with errOther until a time after the broker's start.
func (b *broker) failingUntil(d time.Duration, fn answerFunc) answerFunc {
	return func(ctx context.Context, values []int) error {
		if time.Since(b.began) < d {
			return errOther
		}
		return fn(ctx, values)
	}
}

// failingFor returns fn, with an error in a BatchError for some values.
func failingFor(errs map[int]error, fn answerFunc) answerFunc {
	return func(ctx context.Context, values []int) error {
		failed := &stage.BatchError{Errs: make([]error, len(values))}
		for i, value := range values {
			if failed.Errs[i] = errs[value]; errs[value] == nil {
				failed.Errs[i] = fn(ctx, values[i:i+1])
			}
		}
		return failed
	}
}

func TestReceiveLeases(t *testing.T) {
	virtually(t, "100 messages that are hidden for 30 s are stored once", func(t *testing.T) {
		b := newBroker(100, 30*time.Second)
		wantValues(t, b.through(b.queue(), taking(time.Second, config{Key: func(int) string { return "one" }})), upTo(100)...)
		require.Equal(t, 100*time.Second, time.Since(b.began))
	})
	virtually(t, "are renewed after a third, until Done returns", func(t *testing.T) {
		b := newBroker(1, 30*time.Second)
		q := b.queue()
		q.Done = b.failingUntil(32*time.Second, b.done)
		captureWarnings(t)
		wantValues(t, b.through(q, taking(25*time.Second, config{})), 1)
		require.Equal(t, []string{"extend 1 at 10s", "extend 1 at 20s", "extend 1 at 30s", "done 1 at 35.23s"}, b.events)
	})
	virtually(t, "are renewed through Grace", func(t *testing.T) {
		b := newBroker(2, 30*time.Second)
		err := b.through(b.queue(), taking(25*time.Second, config{Grace: time.Minute})).Drain(endsAfter(t, time.Second))
		require.Equal(t, []string{"stage-1 2 canceled 0"}, lines(stopped(t, err, context.Canceled).Unfinished))
		require.Equal(t, []string{"return 2 at 1s", "extend 1 at 10s", "extend 1 at 20s", "done 1 at 25s"}, b.events)
	})
	virtually(t, "outlast an Extend that hangs", func(t *testing.T) {
		b, logged := newBroker(1, 60*time.Second), captureWarnings(t)
		q := b.queue()
		q.Extend = func(ctx context.Context, values []int) error {
			if time.Since(b.began) < 30*time.Second {
				return waitForEnd(ctx)
			}
			time.Sleep(time.Second)
			return b.extend(ctx, values)
		}
		wantValues(t, b.through(q, taking(time.Minute+500*time.Millisecond, config{})), 1)
		require.Len(t, b.events, 3)
		require.Regexp(t, `extend 1 at 3[69]s`, b.events[0], "the timeout is at 35s")
		require.Equal(t, 1, logged.count("in=Extend"))
	})
	virtually(t, "one that runs out cancels the call, and gets no Return", func(t *testing.T) {
		b, logged := newBroker(1, 30*time.Second), captureWarnings(t)
		q := b.queue()
		q.Extend = b.failingUntil(29*time.Second, b.extend)
		wantValues(t, b.through(q, stage.Retry(func(ctx context.Context, n int) (int, error) {
			err := clockutil.Sleep(ctx, nil, 28*time.Second)
			_ = b.note(fmt.Sprint("call: ", err), n)
			return n, err
		}, config{})), 1)
		require.Equal(t, "call: context canceled 1 at 27s", b.events[0])
		require.NotContains(t, fmt.Sprint(b.events), "return")
		require.Equal(t, 2, b.deliveries[1])
		require.Equal(t, []int{1, 1}, []int{logged.count("in=Extend"), logged.count("in=Lease")})
	})
	virtually(t, "a value that is finished after its lease still gets Done", func(t *testing.T) {
		b := newBroker(1, 30*time.Second)
		q := b.queue()
		q.Extend = nil
		captureWarnings(t)
		require.NoError(t, pipeline.Receive(q).Until(b.empty).ForEach(t.Context(), func(ctx context.Context, _ int) error {
			<-ctx.Done()
			return nil
		}))
		require.Equal(t, []string{"done 1 at 27s"}, b.events)
	})
	virtually(t, "a value that waits between steps is dropped when its lease runs out", func(t *testing.T) {
		b := newBroker(1, 30*time.Second)
		q := b.queue()
		q.Extend, q.MaxPending = nil, 1
		captureWarnings(t)
		chunks := pipeline.Chunk(pipeline.Receive(q), pipeline.Chunking{Size: 2, Linger: time.Hour})
		_ = stopped(t, chunks.Drain(endsAfter(t, 40*time.Second)), context.Canceled)
		require.Equal(t, 2, b.deliveries[1])
	})
	virtually(t, "a permanent entry in Extend's error loses only that lease", func(t *testing.T) {
		b := newBroker(3, 30*time.Second)
		q := b.queue()
		q.Extend = failingFor(map[int]error{2: errBad}, b.extend)
		captureWarnings(t)
		got, err := b.through(q, taking(15*time.Second, config{Workers: 3})).Collect(endsAfter(t, 20*time.Second))
		require.ElementsMatch(t, []int{1, 3}, got)
		require.Empty(t, stopped(t, err, context.Canceled).Unfinished)
		require.ElementsMatch(t, []string{"extend 1 at 10s", "extend 3 at 10s", "done 1 at 15s", "done 3 at 15s"}, b.events)
	})
	virtually(t, "count from when Extend begins", func(t *testing.T) {
		b := newBroker(1, 30*time.Second)
		q := b.queue()
		q.Extend = func(ctx context.Context, values []int) error {
			defer time.Sleep(5 * time.Second)
			return b.extend(ctx, values)
		}
		wantValues(t, b.through(q, taking(28*time.Second, config{})), 1)
		require.Equal(t, []string{"extend 1 at 10s", "extend 1 at 20s", "done 1 at 28s"}, b.events)
	})
	virtually(t, "Return is not retried once the lease may be another's", func(t *testing.T) {
		b := newBroker(1, 10*time.Second)
		q := b.queue()
		q.Return = b.failingUntil(10*time.Second, b.giveBack)
		captureWarnings(t)
		_ = stopped(t, b.through(q, taking(time.Minute, config{})).Drain(endsAfter(t, time.Second)), context.Canceled)
		require.Empty(t, b.events)
	})
	virtually(t, "follow the stage's clock", func(t *testing.T) {
		b, mock := newBroker(1, 30*time.Hour), clock.NewMock()
		time.AfterFunc(time.Second, func() { mock.Add(10 * time.Hour) })
		q := b.queue()
		q.MaxPending = 1
		err := b.through(q, taking(time.Minute, config{Policy: stage.Policy{Clock: mock}})).Drain(t.Context())
		require.NoError(t, err)
		require.Regexp(t, `^\[extend 1 at 1(\.\d+)?s done 1 at 1m0s\]$`, fmt.Sprint(b.events))
	})
}

func TestReceiveErrors(t *testing.T) {
	virtually(t, "the pipeline goes on through a restart of the queue, and logs it once", func(t *testing.T) {
		b, logged := newBroker(50, 10*time.Minute), captureWarnings(t)
		q, leasedWhileDown := b.queue(), make(chan int, 1)
		q.Receive = func(ctx context.Context, n int) ([]int, error) {
			if time.Since(b.began) < time.Minute {
				return nil, errOther
			}
			return b.receive(ctx, n)
		}
		q.Done = b.failingUntil(2*time.Minute, b.done)
		time.AfterFunc(119*time.Second, func() { leasedWhileDown <- b.leased() })
		wantValues(t, b.through(q, taking(time.Second, config{})), upTo(50)...)
		require.LessOrEqual(t, <-leasedWhileDown, 10, "nothing is received while Done fails")
		require.Equal(t, []int{1, 1}, []int{logged.count("in=Receive"), logged.count("in=Done")})
	})
	virtually(t, "each outage is logged, and an Extend that Done overtakes is not", func(t *testing.T) {
		b, logged := newBroker(40, 30*time.Second), captureWarnings(t)
		q := b.queue()
		q.MaxPending = 1
		q.Done = failingFor(nil, func(ctx context.Context, values []int) error {
			if values[0]%20 == 10 && time.Since(b.began)%time.Second == 0 {
				return errOther
			}
			time.Sleep(2*time.Second - time.Since(b.began)%time.Second)
			return b.done(ctx, values)
		})
		q.Extend = failingFor(nil, func(context.Context, []int) error { return errBad })
		wantValues(t, b.through(q, taking(9*time.Second, config{})), upTo(40)...)
		require.Equal(t, []int{2, 2}, []int{logged.count("in=Done"), logged.count("\n")})
	})
	for how, breakDown := range map[string]func() error{
		"a permanent error": func() error { return errBad },
		"a panic":           func() error { panic(errOther) },
		"Goexit":            func() error { runtime.Goexit(); return nil },
	} {
		answer := func(context.Context, []int) error { return breakDown() }
		for name, change := range map[string]func(*pipeline.Queue[int]){
			"Receive": func(q *pipeline.Queue[int]) {
				q.Receive = func(context.Context, int) ([]int, error) { return nil, breakDown() }
			},
			"Done":   func(q *pipeline.Queue[int]) { q.Done = answer },
			"Extend": func(q *pipeline.Queue[int]) { q.Extend = answer },
			"Deliveries": func(q *pipeline.Queue[int]) {
				q.Deliveries = func(int) int { panic(breakDown()) }
			},
		} {
			virtually(t, how+" in "+name+" stops the pipeline", func(t *testing.T) {
				b := newBroker(5, 30*time.Second)
				q := b.queue()
				change(&q)
				require.ErrorContains(t, b.through(q, taking(15*time.Second, config{})).Drain(t.Context()), name+": ")
				require.LessOrEqual(t, b.leased(), 1, "the others are returned")
			})
		}
	}
	virtually(t, "Done tries a single value four times, and skips it if its error is permanent", func(t *testing.T) {
		b := newBroker(3, time.Hour)
		q := b.queue()
		var tries [4]atomic.Int32
		q.Done = func(ctx context.Context, values []int) error {
			for _, value := range values {
				tries[value].Add(1)
			}
			return failingFor(map[int]error{1: errBad, 2: errOther}, b.done)(ctx, values)
		}
		captureWarnings(t)
		require.Empty(t, stopped(t, pipeline.Receive(q).Drain(endsAfter(t, time.Minute)), context.Canceled).Unfinished)
		require.Equal(t, []int32{1, 4, 1}, []int32{tries[1].Load(), tries[2].Load(), tries[3].Load()})
	})
	virtually(t, "Permanent around a BatchError is for its entries, and stops nothing", func(t *testing.T) {
		b := newBroker(1, time.Hour)
		q := b.queue()
		q.Done = func(_ context.Context, values []int) error {
			_ = b.note("try", values...)
			return strategy.Permanent(&stage.BatchError{Errs: []error{errOther}})
		}
		captureWarnings(t)
		_ = stopped(t, pipeline.Receive(q).Drain(endsAfter(t, time.Minute)), context.Canceled)
		require.Equal(t, []string{"try 1 at 0s"}, b.events)
	})
	virtually(t, "a value weighs until its Done has succeeded", func(t *testing.T) {
		b := newBroker(2, time.Hour)
		q := b.queue()
		q.Done = func(ctx context.Context, values []int) error {
			time.Sleep(time.Second)
			return b.done(ctx, values)
		}
		require.NoError(t, pipeline.Receive(q).MaxWeight(1, nil).Until(b.empty).ForEach(t.Context(), b.sink))
		require.Equal(t, []string{"sink 1 at 0s", "done 1 at 1s", "sink 2 at 1s", "done 2 at 2s"}, b.events)
	})
	virtually(t, "a BatchError of the wrong length stops the pipeline", func(t *testing.T) {
		q := newBroker(1, time.Hour).queue()
		q.Done = func(context.Context, []int) error { return new(stage.BatchError) }
		require.ErrorContains(t, pipeline.Receive(q).Drain(t.Context()), "one entry for each")
	})
	virtually(t, "16 calls of Done overlap, each within MaxBatch", func(t *testing.T) {
		b := newBroker(1600, time.Hour)
		q := b.queue()
		q.MaxBatch, q.Done = 10, func(ctx context.Context, values []int) error {
			time.Sleep(time.Second)
			if len(values) > 10 {
				return errBad
			}
			return b.done(ctx, values)
		}
		require.NoError(t, pipeline.Receive(q).Until(b.empty).Drain(t.Context()))
		require.InDelta(t, 10.5, time.Since(b.began).Seconds(), 0.5)
	})
}

func TestReceiveAtAStop(t *testing.T) {
	virtually(t, "a Receive in flight gets a second, and Return waits for it", func(t *testing.T) {
		for takes, want := range map[time.Duration][]string{
			3 * time.Second / 2: {"return 1 at 3s", "return 2 at 3s"},
			2 * time.Second:     {"return 1 at 3.5s"},
		} {
			b := newBroker(2, time.Hour)
			q := b.queue()
			q.Receive = func(ctx context.Context, n int) ([]int, error) {
				if err := clockutil.Sleep(ctx, nil, takes); err != nil {
					return nil, err
				}
				return b.receive(ctx, n)
			}
			_ = stopped(t, b.through(q, taking(time.Minute, config{})).Drain(endsAfter(t, 2500*time.Millisecond)), context.Canceled)
			require.ElementsMatch(t, want, b.events)
		}
	})
	virtually(t, "Return waits for Extend", func(t *testing.T) {
		b := newBroker(1, 30*time.Second)
		q := b.queue()
		q.Extend = func(ctx context.Context, values []int) error {
			time.Sleep(5 * time.Second)
			return b.extend(ctx, values)
		}
		_ = stopped(t, b.through(q, taking(time.Minute, config{})).Drain(endsAfter(t, 11*time.Second)), context.Canceled)
		require.Equal(t, []string{"extend 1 at 15s", "return 1 at 15s"}, b.events)
	})
	virtually(t, "retries end 30 seconds after the last value has left", func(t *testing.T) {
		b := newBroker(1, time.Hour)
		q := b.queue()
		q.Done = b.failingUntil(time.Hour, b.done)
		captureWarnings(t)
		err := pipeline.Receive(q).Drain(endsAfter(t, time.Minute))
		require.ErrorIs(t, err, errOther)
		require.ErrorContains(t, err, "Done: its time after the stop ran out")
		require.Equal(t, 90*time.Second, time.Since(b.began))
	})
	virtually(t, "a panic in a loop over All returns every value", func(t *testing.T) {
		b := newBroker(100, time.Hour)
		values, _ := pipeline.Receive(b.queue()).All(t.Context())
		require.PanicsWithValue(t, "on purpose", func() {
			for n := range values {
				if n == 20 {
					panic("on purpose")
				}
			}
		})
		require.Zero(t, b.leased())
		require.Len(t, b.left, 81)
	})
}

func TestReceiveFailures(t *testing.T) {
	withDead := func(b *broker) pipeline.Queue[int] {
		q := b.queue()
		q.Dead = func(ctx context.Context, value int, f pipeline.Failure) error {
			_ = b.note(fmt.Sprint("dead part ", f.Item, " of ", f.Origins), value)
			return b.done(ctx, []int{value})
		}
		return q
	}
	parts := func(q pipeline.Queue[int]) ints {
		split := pipeline.FlatMap(pipeline.Receive(q), func(n int) []int { return []int{10 * n, 10*n + 1, 10*n + 2} })
		return pipeline.Then(split, refusing(config{}, time.Second, 10, 11))
	}
	virtually(t, "Dead gets a value's first failure when all of it is finished, with no DeadLetters", func(t *testing.T) {
		b := newBroker(2, time.Hour)
		wantValues(t, parts(withDead(b)).Until(b.empty), 12, 20, 21, 22)
		require.Equal(t, []string{"dead part 10 of [1] 1 at 3s", "done 1 at 3s", "done 2 at 6s"}, b.events)
	})
	virtually(t, "Dead runs after a dead letter is stored", func(t *testing.T) {
		b := newBroker(1, time.Hour)
		wantValues(t, parts(withDead(b)).DeadLetterBatches(b.storing(5*time.Second)).Until(b.empty), 12)
		require.Equal(t, []string{"letter 10 at 6s", "letter 11 at 11s", "dead part 10 of [1] 1 at 11s", "done 1 at 11s"}, b.events)
	})
	virtually(t, "with neither, a failure stops the pipeline and its value is returned", func(t *testing.T) {
		b := newBroker(1, time.Hour)
		_ = stopped(t, parts(b.queue()).Drain(t.Context()), errBad)
		require.Regexp(t, `^\[return 1 at [12]s\]$`, fmt.Sprint(b.events), "the next part may have begun")
	})
	virtually(t, "Dead does not hide the failure of another source's value in the same chunk", func(t *testing.T) {
		for _, other := range []ints{of(7), of(7).MaxWeight(9, nil), of(7).Ack(newLog().acks())} {
			b := newBroker(1, time.Hour)
			chunks := pipeline.Chunk(pipeline.Merge(pipeline.Receive(withDead(b)), other), pipeline.Chunking{Size: 2})
			_ = stopped(t, pipeline.Parse(chunks, func([]int) ([]int, error) { return nil, errBad }).Drain(t.Context()), errBad)
			require.Equal(t, []string{"return 1 at 0s"}, b.events)
		}
	})
	virtually(t, "from its third delivery a value runs alone, with waits of at most 10 s", func(t *testing.T) {
		for takes, want := range map[time.Duration]string{
			time.Second: "[done 1 at 1s done 2 at 1s done 3 at 2s done 4 at 3s]",
			time.Minute: "[done 1 at 1m0s done 2 at 1m0s done 3 at 1m10s done 4 at 1m20s]",
		} {
			b := newBroker(4, time.Hour)
			q := b.queue()
			q.Deliveries = func(n int) int { return []int{1: 1, 2, 3, 1}[n] }
			require.NoError(t, b.through(q, taking(takes, config{Workers: 4})).Drain(t.Context()))
			slices.Sort(b.events)
			require.Equal(t, want, fmt.Sprint(b.events))
		}
	})
}

func TestReceiveRefusesABadQueue(t *testing.T) {
	b := newBroker(1, time.Hour)
	for want, change := range map[string]func(*pipeline.Queue[int]){
		"Queue.Receive is nil":   func(q *pipeline.Queue[int]) { q.Receive = nil },
		"Queue.Done is nil":      func(q *pipeline.Queue[int]) { q.Done = nil },
		"Queue.Lease is 30ns":    func(q *pipeline.Queue[int]) { q.Lease = 30 },
		"Queue.Lease is 0s":      func(q *pipeline.Queue[int]) { q.Lease = 0 },
		"Queue.MaxBatch is -1":   func(q *pipeline.Queue[int]) { q.MaxBatch = -1 },
		"Queue.MaxPending is -1": func(q *pipeline.Queue[int]) { q.MaxPending = -1 },
	} {
		q := b.queue()
		change(&q)
		require.ErrorContains(t, pipeline.Receive(q).Drain(t.Context()), want)
	}
	require.Empty(t, b.asks)
}
