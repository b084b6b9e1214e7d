package outbox_test

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

var kills = flag.Int("kills", 12, "how many times a test kills its child process")

// roleVariable makes the test binary a child process. Its arguments are the file
// and the round.
const roleVariable = "OUTBOX_TEST_ROLE"

func startChild(t *testing.T, role, path string, round int) (*exec.Cmd, *bufio.Scanner) {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self, path, strconv.Itoa(round))
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVariable+"="+role, "GORACE=atexit_sleep_ms=0 halt_on_error=1"), os.Stderr
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	return cmd, bufio.NewScanner(out)
}

func child(role string) {
	check := func(err error) {
		if err != nil {
			fmt.Println("failed", err)
			os.Exit(1)
		}
	}
	ctx := context.Background()
	box, err := outbox.Open[string](os.Args[1], outbox.Options{})
	check(err)
	if role == "poison" {
		check(runPoisoned(ctx, box))
		os.Exit(0)
	}

	round, _ := strconv.Atoi(os.Args[2])
	for producer := range 8 {
		go func() {
			for n := round * 1_000_000; ; n++ {
				item := fmt.Sprintf("%c%c%d", 'a'+producer, 'a'+rand.N(8), n)
				check(box.Put(ctx, item))
				fmt.Println("put", item)
			}
		}()
	}
	if role == "Stream" {
		check(streamInBatches(ctx, box, os.Stdout))
	}
	check(box.Run(ctx, service(os.Stdout), underLoad(role)))
}

// service fails at random, refuses some items for good, and reports those that land.
func service(log io.Writer) func(context.Context, string) error {
	return func(_ context.Context, item string) error {
		time.Sleep(rand.N(200 * time.Microsecond))
		switch {
		case strings.HasSuffix(item, "7"):
			return errRefused
		case rand.N(5) == 0:
			return errDown
		}
		_, err := fmt.Fprintln(log, "landed", item)
		return err
	}
}

func underLoad(role string) config {
	return config{Workers: 32, MaxPending: 48, Key: keyOf, Dedupe: role == "Dedupe", Policy: every(2 * time.Millisecond)}
}

// history reads what the children report.
type history struct {
	mu           sync.Mutex
	acknowledged []string
	ended        map[string]bool
	newest       map[string]int // the last version to land, by key
	faults       []string
}

func versionOf(item string) int {
	n, _ := strconv.Atoi(strings.TrimPrefix(item, keyOf(item)))
	return n
}

func (h *history) Write(line []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch verb, item, _ := strings.Cut(strings.TrimSpace(string(line)), " "); {
	case verb == "put":
		h.acknowledged = append(h.acknowledged, item)
	case verb == "ended": // in any order
		h.ended[item] = true
	case verb != "landed" || versionOf(item) < h.newest[keyOf(item)]:
		h.faults = append(h.faults, string(line))
	default:
		h.ended[item], h.newest[keyOf(item)] = true, versionOf(item)
	}
	return len(line), nil
}

// killRepeatedly starts children that put and deliver, and kills each at a random moment.
func killRepeatedly(t *testing.T, role, path string) *history {
	h := &history{ended: map[string]bool{}, newest: map[string]int{}}
	for round := range *kills {
		cmd, lines := startChild(t, role, path, round)
		kill := sync.OnceFunc(func() { time.AfterFunc(rand.N(30*time.Millisecond), func() { _ = cmd.Process.Kill() }) })
		if round%6 == 0 {
			kill() // This one may come while it opens the file.
		}
		for lines.Scan() {
			_, _ = h.Write(lines.Bytes())
			if !strings.HasPrefix(lines.Text(), "put") {
				kill()
			}
		}
		require.Error(t, cmd.Wait())
	}
	require.Greater(t, len(h.acknowledged), *kills)
	return h
}

func TestKilledAtRandomItLosesNothingAndKeepsOrder(t *testing.T) {
	t.Parallel()
	for _, role := range []string{"Key", "Dedupe"} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			path := tempPath(t)
			h := killRepeatedly(t, role, path)
			box := open[string](t, path, outbox.Options{})
			drain(t, box, service(h), underLoad(role))

			require.Empty(t, h.faults, "failures, and old values that landed after new ones")
			for _, letter := range deadOf(t, box) {
				require.Equal(t, "refused", letter.Err)
				h.ended[letter.Item] = true
				h.newest[keyOf(letter.Item)] = max(h.newest[keyOf(letter.Item)], versionOf(letter.Item))
			}
			for _, item := range h.acknowledged {
				require.True(t, h.ended[item] || (role == "Dedupe" && h.newest[keyOf(item)] > versionOf(item)), "%s is lost", item)
			}
		})
	}
}

// runPoisoned runs until nothing is pending. Calls are slow, so that the poison
// finds others running.
func runPoisoned(ctx context.Context, box *outbox.Outbox[string]) error {
	return box.Drain(ctx, func(_ context.Context, item string) error {
		time.Sleep(10 * time.Millisecond)
		if item == "poison" {
			os.Exit(3)
		}
		time.Sleep(10 * time.Millisecond)
		fmt.Println(item)
		return nil
	}, config{Workers: 8, Policy: stage.Policy{MaxAttempts: 3, Backoff: strategy.Fixed(0)}})
}

func TestAnItemThatKillsTheProcessDiesAndItsNeighboursDoNot(t *testing.T) {
	t.Parallel()
	path, neighbours := tempPath(t), numbered("n%d", 12)
	box := open[string](t, path, outbox.Options{})
	for _, items := range [][]string{neighbours[:3], {"poison"}, neighbours[3:]} {
		require.NoError(t, box.Put(t.Context(), items...))
	}
	require.NoError(t, box.Close())

	var delivered []string
	for round, want := range []int{3, 3, 3, 0} {
		cmd, lines := startChild(t, "poison", path, round)
		for lines.Scan() {
			delivered = append(delivered, lines.Text())
		}
		_ = cmd.Wait()
		require.Equal(t, want, cmd.ProcessState.ExitCode())
	}
	require.Subset(t, delivered, neighbours)
	letters := deadOf(t, open[string](t, path, outbox.Options{}))
	require.Len(t, letters, 1)
	require.Equal(t, []any{"poison", hooks.Exhausted, 3}, []any{letters[0].Item, letters[0].Outcome, letters[0].Attempts})
}

func TestASecondProcessGetsAnErrorAndDoesNotHang(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	open[string](t, path, outbox.Options{})
	cmd, lines := startChild(t, "Key", path, 0)
	require.True(t, lines.Scan())
	require.Contains(t, lines.Text(), outbox.ErrLocked.Error())
	require.Error(t, cmd.Wait())

	_, err := outbox.Open[string](path, outbox.Options{})
	require.ErrorIs(t, err, outbox.ErrLocked)
}
