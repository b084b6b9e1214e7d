package progress_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/progress"
	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

type config = stage.Config[int]

// tick is the time of a call. No call ends at the moment when a line is drawn.
const tick = time.Second - time.Microsecond

func upTo(n int) (items []int) {
	for i := range n {
		items = append(items, i+1)
	}
	return items
}

func slow[T any](ctx context.Context, item T) (T, error) {
	return item, clockutil.Sleep(ctx, nil, tick)
}

// shown runs a job in virtual time, and returns the lines that were written or drawn.
func shown(t *testing.T, terminal bool, total int, job func(context.Context)) (lines []string) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		ctx, end := progress.ShowOn(t.Context(), &out, total, terminal)
		job(ctx)
		end()
		end()
		text := out.String()
		if terminal {
			require.Equal(t, 1, strings.Count(text, "\n"), "only the summary ends its line")
			text = strings.NewReplacer(" \x1b[?7h\r\x1b[K\x1b[?7l", "\n", " \x1b[?7h\r\x1b[K", "\n", "\r\x1b[K\x1b[?7l", "").Replace(text)
		}
		require.NotContains(t, text, "\x1b")
		lines = strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	})
	return lines
}

func TestATerminalGetsOneLineWithABar(t *testing.T) {
	lines := shown(t, true, 0, func(ctx context.Context) {
		_, _ = stage.Map(ctx, upTo(20), func(ctx context.Context, n int) (int, error) {
			switch {
			case n == 1 && stage.AttemptNumber(ctx) == 1:
				return 0, errors.New("once")
			case n == 2:
				time.Sleep(tick)
				return 0, strategy.Permanent(errors.New("bad"))
			}
			return slow(ctx, n)
		}, config{Workers: 2, Policy: stage.Policy{Backoff: strategy.Fixed(0)}})
	})
	require.Equal(t, "[          ] 0% 0/20 done, 0/s, 1 retry", lines[0])
	require.Equal(t, "[#####     ] 50% 10/20 done, 2/s, 5s left, 1 given up, 1 retry", lines[24])
	require.Equal(t, "20/20 done in 10s, 2/s, 1 given up, 1 retry", lines[len(lines)-1])
}

func TestALogGetsAPlainLineLessAndLessOften(t *testing.T) {
	require.Equal(t, []string{
		"10% 10/100 done, 1/s, 1m30s left", "20% 20/100 done, 1/s, 1m20s left", "40% 40/100 done, 1/s, 1m0s left",
		"80% 80/100 done, 1/s, 20s left", "100/100 done in 1m40s, 1/s",
	}, shown(t, false, 0, func(ctx context.Context) { _, _ = stage.Map(ctx, upTo(100), slow, config{}) }))
}

func TestAnOutageIsShownAfterThreeSecondsWithItsCause(t *testing.T) {
	outage := func(d time.Duration) []string {
		return shown(t, false, 0, func(ctx context.Context) {
			began := time.Now()
			_, _ = stage.Map(ctx, upTo(100), func(ctx context.Context, n int) (int, error) {
				if time.Since(began) < d {
					return 0, strategy.Unavailable(errors.New("https://me:secret@host/a: refused\n\x1b[2J"))
				}
				return slow(ctx, n)
			}, config{Workers: 50, Breaker: stage.NewBreaker(stage.BreakerConfig{Cooldown: 100 * time.Millisecond})})
		})
	}
	require.Len(t, outage(500*time.Millisecond), 1)
	lines := outage(4 * time.Second)
	require.Regexp(t, `^0% 0/100 done, service down for 3s, \d+ retries: https://host/a: refused  \[2J$`, lines[0])
	require.NotContains(t, lines[1], "down")
	require.Greater(t, len(lines), 2)
}

func TestTheJobsThatCallsStartAreNotCounted(t *testing.T) {
	nested := func(ctx context.Context, n int) (int, error) {
		_, err := stage.Map(ctx, upTo(5), slow, config{Workers: 5})
		return n, errors.Join(err, pipeline.From(slices.Values(upTo(5))).Drain(ctx))
	}
	for name, job := range map[string]func(context.Context){
		"Map": func(ctx context.Context) { _, _ = stage.Map(ctx, upTo(2), nested, config{}) },
		"two Maps": func(ctx context.Context) {
			_, _ = stage.Map(ctx, upTo(1), nested, config{})
			_, _ = stage.Map(ctx, upTo(1), nested, config{})
		},
		"Walk": func(ctx context.Context) {
			for range stage.Walk(ctx, []int{2}, nested, func(n, _ int) []int { return upTo(n - 1) }, config{}) {
			}
		},
		"Call": func(ctx context.Context) {
			s := stage.Retry(nested, config{})
			require.NoError(t, s.Open(ctx))
			defer s.Close()
			s.CallAll(ctx, upTo(2))
		},
		"a pipeline's stage": func(ctx context.Context) {
			_ = pipeline.Then(pipeline.From(slices.Values(upTo(2))), stage.Retry(nested, config{})).Drain(ctx)
		},
		"a sink": func(ctx context.Context) {
			_ = pipeline.From(slices.Values(upTo(2))).ForEach(ctx, func(ctx context.Context, n int) error {
				_, err := nested(ctx, n)
				return err
			})
		},
	} {
		require.Equal(t, []string{"2/2 done in 2s, 1/s"}, shown(t, false, 2, job), name)
	}
}

func TestAPipelineCountsTheValuesOfItsSource(t *testing.T) {
	lines := shown(t, false, 0, func(ctx context.Context) {
		source := pipeline.Generate(func(_ context.Context, yield func(int) bool) error {
			for _, n := range upTo(8) {
				time.Sleep(tick)
				yield(n)
			}
			return nil
		})
		even := pipeline.Parse(source, func(n int) ([]int, error) {
			if n == 8 {
				return nil, errors.New("bad")
			}
			return slices.Repeat([]int{n}, 3*(1-n%2)), nil
		}).DeadLetters(func(context.Context, pipeline.Failure) error { return nil })
		chunks, err := pipeline.Chunk(even, pipeline.Chunking{Size: 100}).Collect(ctx)
		require.NoError(t, err)
		require.Len(t, chunks, 1, "showing a pipeline does not change its Linger")
	})
	require.Equal(t, []string{"8 done in 8s, 1/s, 1 given up"}, lines)
}

func TestReadFileGivesItsBytesAndCountsWhatAnEarlierRunDid(t *testing.T) {
	input := filepath.Join(t.TempDir(), "input")
	require.NoError(t, os.WriteFile(input, []byte(strings.Repeat("a line\n", 40)), 0o600))
	backfill := func(limit time.Duration) func(context.Context) {
		return func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, limit)
			defer cancel()
			_ = pipeline.Then(pipeline.ReadFile(input, input+".done"), stage.Retry(slow, stage.Config[pipeline.Line]{})).Drain(ctx)
		}
	}
	require.Regexp(t, `^2[45]% 10 done, 1/s, 30s left$`, shown(t, false, 0, backfill(14500*time.Millisecond))[0])
	require.Equal(t, "60% 24/40 done, 1/s, 16s left", shown(t, false, 40, backfill(14500*time.Millisecond))[0])
	require.Equal(t, "[########  ] 82% 5 done, 1/s, 7s left", shown(t, true, 0, backfill(time.Hour))[24])
}

func TestOnlyATerminalGetsControlCodes(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer file.Close()
	synctest.Test(t, func(t *testing.T) {
		_, end := progress.Show(t.Context(), file, -1)
		time.Sleep(time.Second)
		end()
		_, end = progress.Show(t.Context(), nil, 0)
		end()
	})
	text, err := os.ReadFile(file.Name())
	require.NoError(t, err)
	require.Equal(t, "0 done in 1s, 0/s\n", string(text))
}

func ExampleShow() {
	ctx, end := progress.Show(context.Background(), os.Stderr, 0)
	defer end()
	results, err := stage.Map(ctx, []string{"a", "b"}, func(_ context.Context, s string) (string, error) {
		return strings.ToUpper(s), nil
	}, stage.Config[string]{Workers: 8})
	fmt.Println(results[1].Value, err)
	// Output: B <nil>
}
