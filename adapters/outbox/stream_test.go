package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

// stream runs the outbox through a stage that calls the rig's service, and returns
// a function that stops the pipeline and gives its error.
func (r *rig) stream(c config) (stop func() error) {
	service := r.service()
	s := stage.Retry(func(ctx context.Context, item string) (int, error) { return 0, service(ctx, item) }, c)
	ignore := func(context.Context, pipeline.Failure) error { return nil }
	ctx, cancel := context.WithCancel(r.Context())
	ended := make(chan error, 1)
	go func() { ended <- pipeline.Then(r.box.Stream(), s).DeadLetters(ignore).Drain(ctx) }()
	synctest.Wait()
	return sync.OnceValue(func() error {
		cancel()
		return <-ended
	})
}

func TestAStreamsItemLeavesTheFileWhenItIsFinished(t *testing.T) {
	withRig(t, func(r *rig) {
		r.failing(map[string][]error{"waits": {errDown}, "refused": {errRefused}})
		r.put("waits", "ok")
		stop := r.stream(config{Policy: every(time.Hour)})
		r.put("refused", "later")
		r.called("waits#1@0s", "ok#1@0s", "refused#1@0s", "later#1@0s")
		r.holds(1)
		require.ErrorIs(r, stop(), context.Canceled)

		r.reopen()
		stop = r.stream(config{Policy: every(time.Hour)})
		r.pass(time.Hour)
		r.called("waits#1@0s", "waits#2@1h0m0s")
		r.holds(0)
		require.ErrorIs(r, stop(), context.Canceled)
	})
}

func TestAStreamHoldsAtMostMaxBytes(t *testing.T) {
	withRig(t, func(r *rig) {
		r.options.MaxBytes = 50_000
		r.reopen()
		r.answer = func(context.Context, string, int) error { time.Sleep(time.Second); return nil }
		r.put(append(numbered("%010000d", 10), strings.Repeat("x", 100_000))...)
		stop := r.stream(config{Workers: 64})
		for _, want := range []int{5, 5, 1} {
			require.Equal(r, want, len(r.takeCalls()))
			r.pass(time.Second)
		}
		r.holds(0)
		require.ErrorIs(r, stop(), context.Canceled)
	})
}

func TestAStreamKeepsTheOrderOfALongBacklogThatARunHasLeft(t *testing.T) {
	withRig(t, func(r *rig) {
		items := numbered("a%d", 2500)
		r.failing(map[string][]error{"a0": {errDown}})
		r.put(items...)
		r.run(config{Key: keyOf, Policy: every(time.Hour)})
		r.stop()

		var got []string
		enough := errors.New("enough")
		err := r.box.Stream().ForEach(r.Context(), func(_ context.Context, item string) error {
			got = append(got, item)
			if len(got) == len(items) {
				return enough
			}
			return nil
		})
		require.ErrorIs(r, err, enough)
		require.Equal(r, items, got)
		r.holds(1)
	})
}

func TestAStreamYieldsAgainWhatALaterStepHasDropped(t *testing.T) {
	withRig(t, func(r *rig) {
		r.put("a")
		ended, cancel := context.WithCancel(r.Context())
		cancel()
		leases, finished := []context.Context{ended, nil}, make(chan struct{})
		leased := r.box.Stream().Until(finished).Ack(pipeline.Acks[string]{
			Done: func(context.Context, []string) error { close(finished); return nil },
			Context: func(string) (lease context.Context) {
				lease, leases = leases[0], leases[1:]
				return lease
			},
		})
		require.NoError(r, leased.Drain(r.Context()))
		require.Empty(r, leases)
		r.holds(0)
	})
}

func TestAStreamGetsReplays(t *testing.T) {
	withRig(t, func(r *rig) {
		r.failing(map[string][]error{"a": {errRefused}})
		r.put("a", "b")
		r.run(config{})
		r.stop()
		r.takeCalls()
		r.answer = nil
		stop := r.stream(config{})
		r.replayAll(1)
		r.called("a#1@0s")
		r.holds(0)
		require.ErrorIs(r, stop(), context.Canceled)
	})
}

func TestAStreamExcludesOtherRunsAndEndsWithClose(t *testing.T) {
	withRig(t, func(r *rig) {
		r.failing(map[string][]error{"a": {errDown}})
		r.put("a")
		stop := r.stream(config{Policy: every(time.Hour)})
		require.ErrorIs(r, r.box.Stream().Drain(r.Context()), outbox.ErrRunning)
		require.ErrorIs(r, r.box.Run(r.Context(), r.service(), config{}), outbox.ErrRunning)
		require.NoError(r, r.box.Close())
		require.ErrorIs(r, stop(), outbox.ErrClosed)
		require.ErrorIs(r, r.box.Stream().Drain(r.Context()), outbox.ErrClosed)
		r.reopen()
		r.holds(1)
	})
}

// streamInBatches reports each item that a batch stage has delivered or refused.
func streamInBatches(ctx context.Context, box *outbox.Outbox[string], report io.Writer) error {
	call := service(io.Discard)
	upload := func(ctx context.Context, batch []string) ([]string, error) {
		errs := make([]error, len(batch))
		for i, item := range batch {
			errs[i] = call(ctx, item)
		}
		return batch, &stage.BatchError{Errs: errs}
	}
	c := config{Workers: 4, Key: keyOf, Policy: stage.Policy{MaxAttempts: stage.Unlimited, Backoff: every(time.Millisecond).Backoff}}
	saved := pipeline.Then(box.Stream(), stage.RetryBatch(upload, stage.Batching[string]{Size: 16, Linger: time.Millisecond}, c))
	ended := func(item any) error {
		_, err := fmt.Fprintln(report, "ended", item)
		return err
	}
	return saved.
		DeadLetters(func(_ context.Context, f pipeline.Failure) error { return ended(f.Item) }).
		ForEach(ctx, func(_ context.Context, item string) error { return ended(item) })
}

func TestAPipelineWithABatchStageThatIsKilledLosesNothing(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	h := killRepeatedly(t, "Stream", path)
	box := open[string](t, path, outbox.Options{})
	ctx, stop := context.WithCancel(t.Context())
	go func() {
		defer stop()
		for box.Stage().Stats().Pending > 0 {
			time.Sleep(time.Millisecond)
		}
	}()
	require.ErrorIs(t, streamInBatches(ctx, box, h), context.Canceled)
	require.Empty(t, h.faults)
	for _, item := range h.acknowledged {
		require.True(t, h.ended[item], "%s is lost", item)
	}
}

func ExampleOutbox_Stream() {
	dir, _ := os.MkdirTemp("", "outbox")
	defer os.RemoveAll(dir)
	box, err := outbox.Open[Reading](filepath.Join(dir, "readings.db"), outbox.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer box.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	if err := box.Put(ctx, Reading{"attic", 21.5}, Reading{"cellar", 9}); err != nil {
		log.Panic(err)
	}
	failures := os.Stderr
	uploadAll := func(_ context.Context, batch []Reading) ([]struct{}, error) {
		fmt.Println(batch)
		stop()
		return make([]struct{}, len(batch)), nil
	}

	saved := pipeline.Then(box.Stream(), stage.RetryBatch(uploadAll, stage.Batching[Reading]{Size: 500, Linger: time.Second}, stage.Config[Reading]{}))
	err = saved.DeadLetters(pipeline.WriteFailures(failures)).Drain(ctx)
	fmt.Println(errors.Is(err, context.Canceled))
	// Output:
	// [{attic 21.5} {cellar 9}]
	// true
}

func TestAStreamDoesNotYieldCanceledItemsThatItHasReadAhead(t *testing.T) {
	withRig(t, func(r *rig) {
		r.put(numbered("a%d", 1000)...)
		var got []string
		enough := errors.New("enough")
		err := r.box.Stream().ForEach(r.Context(), func(ctx context.Context, item string) error {
			if got = append(got, item); len(got) == 300 {
				time.Sleep(time.Millisecond) // It reads ahead.
				_, err := r.box.CancelWhere(ctx, func(outbox.Item[string]) bool { return true })
				return errors.Join(err, r.box.Put(ctx, "last"))
			} else if item == "last" {
				return enough
			}
			return nil
		})
		require.ErrorIs(r, err, enough)
		require.Equal(r, []string{"last"}, got[300:])
	})
}

func TestARefusedSecondRunOfOneStreamLeavesTheFirstAlone(t *testing.T) {
	withRig(t, func(r *rig) {
		stream := r.box.Stream()
		ctx, stop := context.WithCancel(r.Context())
		ended := make(chan error)
		go func() { ended <- stream.ForEach(ctx, r.service()) }()
		synctest.Wait()
		require.ErrorIs(r, stream.Drain(ctx), outbox.ErrRunning)
		r.put("a")
		r.called("a#0@0s")
		r.holds(0)
		stop()
		require.ErrorIs(r, <-ended, context.Canceled)
	})
}
