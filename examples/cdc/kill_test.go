//go:build unix

package main

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

// A world is what outlives the command's processes: the broker, the service and the file.
type world struct {
	*testing.T
	broker   *kfake.Cluster
	producer *kgo.Client
	service  *flakyService
	args     []string
	db       string
}

func newWorld(t *testing.T) *world {
	broker, err := startBroker("orders", "orders.dead")
	require.NoError(t, err)
	t.Cleanup(broker.Close)
	producer, err := kgo.NewClient(kgo.SeedBrokers(broker.ListenAddrs()...))
	require.NoError(t, err)
	t.Cleanup(producer.Close)
	w := &world{T: t, broker: broker, producer: producer, service: &flakyService{}, db: filepath.Join(t.TempDir(), "orders.db")}
	server := httptest.NewServer(w.service)
	t.Cleanup(server.Close)
	w.args = []string{"-brokers", broker.ListenAddrs()[0], "-accounts", server.URL, "-db", w.db, "-commit-every", "10ms"}
	return w
}

type process struct {
	*exec.Cmd
	output bytes.Buffer
}

func (w *world) start(args ...string) *process {
	p := &process{Cmd: exec.CommandContext(w.Context(), os.Args[0], slices.Concat(w.args, args)...)}
	p.Env, p.Stdout, p.Stderr = append(os.Environ(), beCommand+"=1"), &p.output, &p.output
	require.NoError(w, p.Start())
	w.Cleanup(func() {
		if p.ProcessState == nil {
			w.Logf("a process that was left: %v\n%s", p.Wait(), &p.output)
		}
	})
	return p
}

func (w *world) kill(p *process) {
	require.NoError(w, p.Process.Kill())
	require.EqualError(w, p.Wait(), "signal: killed", "%s", &p.output)
	require.Empty(w, p.output.String())
}

func (w *world) terminate(p *process) (saved int) {
	require.NoError(w, p.Process.Signal(syscall.SIGTERM))
	require.NoError(w, p.Wait(), "%s", &p.output)
	_, err := fmt.Sscanf(p.output.String(), "saved %d changes", &saved)
	require.NoError(w, err, "%s", &p.output)
	return saved
}

func (w *world) await(what string, happened func() bool) {
	w.Helper()
	require.Eventually(w, happened, 2*time.Minute, 5*time.Millisecond, what)
}

// commits returns the group's offsets and their metadata.
func (w *world) commits() map[int32]kfake.GroupCommit {
	if info := w.broker.GroupInfo("orders"); info != nil {
		return info.Commits["orders"]
	}
	return nil
}

func (w *world) hasMembers(n int) bool {
	info := w.broker.GroupInfo("orders")
	return info.State == "Stable" && len(info.Members) == n && info.NumAssigned() == demoPartitions &&
		!slices.ContainsFunc(info.Members, func(m kfake.GroupMember) bool { return m.NumAssigned() == 0 })
}

func TestThrough8KillsARebalanceAndAnOutageTheTableEndsAsASerialRunLeavesIt(t *testing.T) {
	t.Parallel()
	const kills, perRound = 8, 150
	w, random := newWorld(t), rand.New(rand.NewPCG(3, 4))
	records := demoRecords("orders", (kills+3)*perRound)
	wantOrders, wantLetters := serialRun(records)
	produced := 0
	produce := func() {
		require.NoError(t, w.producer.ProduceSync(t.Context(), records[produced:produced+perRound]...).FirstErr())
		produced += perRound
	}
	awaitAll := func() {
		w.await("all commits", func() bool { return committedRecords(w.broker, "orders", "orders") == produced })
	}

	var second *process
	killsWithFinishedRanges := 0
	for round := range kills {
		first := w.start("-instance", "first")
		switch round {
		case 1: // A second member joins, and stays through the next kills.
			second = w.start()
			produce()
			w.await("two members", func() bool { return w.hasMembers(2) })
			produce()
			awaitAll()
		case 4:
			produce()
			require.Positive(t, w.terminate(second))
			w.await("one member", func() bool { return w.hasMembers(1) })
		}

		// The process is killed in the middle of its work: after some calls, or after it has saved some.
		w.service.down.Store(round == 5 || round == 6)
		requests, committed := w.service.requests.Load(), committedRecords(w.broker, "orders", "orders")
		produce()
		w.await("calls", func() bool { return w.service.requests.Load() >= requests+5 })
		if round == 6 { // This one has started during the outage, and sees its end.
			time.Sleep(time.Second)
			w.service.down.Store(false)
		}
		if round != 2 && round != 5 {
			w.await("a commit", func() bool { return committedRecords(w.broker, "orders", "orders") > committed })
		}
		time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond)
		w.kill(first)
		if slices.ContainsFunc(slices.Collect(maps.Values(w.commits())), func(c kfake.GroupCommit) bool { return c.Metadata != "" }) {
			killsWithFinishedRanges++
		}
	}
	last := w.start("-instance", "first")
	awaitAll()
	w.terminate(last)
	t.Logf("%d kills left finished records past a committed offset", killsWithFinishedRanges)
	require.Positive(t, killsWithFinishedRanges)

	require.Equal(t, wantOrders, readOrders(t, w.db))
	letters, err := deadLetters(t.Context(), w.broker, "orders.dead")
	require.NoError(t, err)
	gotLetters := map[string]bool{} // A kill may repeat a letter.
	for _, letter := range letters {
		gotLetters[string(letter.Value)] = true
	}
	require.Len(t, wantLetters, 3)
	require.Equal(t, wantLetters, gotLetters)
}
