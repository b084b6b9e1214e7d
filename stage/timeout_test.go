package stage_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

// attemptContextOf runs one attempt with a timeout of a second, through Do or a stage,
// and returns its context. The attempt does not look at that context.
func attemptContextOf(ctx context.Context, through string, clk clock.Clock, during func()) (seen context.Context) {
	p := stage.Policy{MaxAttempts: 1, AttemptTimeout: sec, Clock: clk}
	task := func(ctx context.Context, _ int) (int, error) {
		seen = ctx
		during()
		return 0, nil
	}
	if through == "Do" {
		_, _ = stage.Do(ctx, p, task) // The task does not fail.
		return seen
	}
	in := make(chan int, 1)
	in <- 1
	results, _ := stage.Retry(task, stage.Config[int]{Policy: p}).Start(ctx, in)
	<-results
	context.AfterFunc(ctx, func() { <-results })
	return seen
}

func TestAnAttemptsContextGivesTheFirstReasonForItsEnd(t *testing.T) {
	for _, through := range []string{"Do", "a stage"} {
		for name, c := range map[string]struct {
			steps       string // during the attempt, and after the bar
			want, cause error
		}{
			"it times out, and its parent is cancelled": {"sleep cancel |", context.DeadlineExceeded, context.DeadlineExceeded},
			"its parent is cancelled, and it times out": {"cancel sleep |", context.Canceled, errOther},
			"it ends, and its deadline passes":          {"| sleep", context.Canceled, context.Canceled},
			"it ends, and its parent is cancelled":      {"| cancel", context.Canceled, context.Canceled},
			"it times out, and ends":                    {"sleep |", context.DeadlineExceeded, context.DeadlineExceeded},
		} {
			virtually(t, through+": "+name, func(t *testing.T) {
				ctx, cancel := context.WithCancelCause(t.Context())
				defer cancel(nil)
				do := func(steps string) {
					for step := range strings.FieldsSeq(steps) {
						map[string]func(){"sleep": func() { time.Sleep(2 * sec) }, "cancel": func() { cancel(errOther) }}[step]()
					}
				}
				during, after, _ := strings.Cut(c.steps, "|")
				seen := attemptContextOf(ctx, through, nil, func() { do(during) })
				do(after)
				require.Equal(t, c.want, seen.Err())
				require.Equal(t, c.cause, context.Cause(seen))
			})
		}
	}
}

func TestATimeoutOnAMockIsDeadlineExceeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mock := clock.NewMock()
		r := start(t, config{Policy: stage.Policy{MaxAttempts: 1, AttemptTimeout: sec, Clock: mock}}, func(ctx context.Context, _ string) error {
			child, cancel := context.WithCancel(ctx)
			defer cancel()
			<-child.Done()
			return errors.Join(ctx.Err(), child.Err(), context.Cause(child))
		}).send("a")
		mock.Add(sec)
		res := r.finish()[0]
		require.Equal(t, hooks.Exhausted, res.Outcome)
		require.ErrorIs(t, res.Err, context.DeadlineExceeded)
		require.NotErrorIs(t, res.Err, context.Canceled)
	})
}
