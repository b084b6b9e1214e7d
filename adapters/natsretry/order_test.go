package natsretry_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/natsretry"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// landings is the calls that succeeded, on all machines, in order.
type landings struct {
	mu     sync.Mutex
	bodies []string
}

func (l *landings) add(body string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bodies = append(l.bodies, body)
	return nil
}

func (l *landings) take(_ context.Context, m jetstream.Msg) error { return l.add(string(m.Data())) }

func (l *landings) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.bodies)
}

func (l *landings) distinct() []string { return slices.Compact(slices.Sorted(slices.Values(l.all()))) }

// splitRow returns "a" and 12 for "a12".
func splitRow(row string) (key string, n int) {
	key = keyOfRow(row)
	n, _ = strconv.Atoi(row[len(key):])
	return key, n
}

// requireOrder allows a repeat, but not after a later message of its key.
func (l *landings) requireOrder(t testing.TB) {
	last := map[string]int{}
	for _, body := range l.all() {
		key, n := splitRow(body)
		require.GreaterOrEqual(t, n, last[key], "%s landed after %s%d", body, key, last[key])
		last[key] = n
	}
}

func interleaved(n int, keys ...string) (bodies []string) {
	for i := range n {
		for _, key := range keys {
			bodies = append(bodies, key+strconv.Itoa(i+1))
		}
	}
	return bodies
}

func TestPartitionsKeepOrderThroughRetriesAndHandovers(t *testing.T) {
	r := newRig(t)
	var landed landings
	chance := strategy.Seeded(1)
	fn := func(ctx context.Context, m jetstream.Msg) error {
		if chance() < 0.3 {
			return errDown
		}
		return landed.take(ctx, m)
	}
	partitions := map[string][]string{"p0": {"work.a", "work.b"}, "p1": {"work.c", "work.d"}}
	start := func() (workers []*worker) {
		for name, filter := range partitions {
			c := config(settings{Workers: 4, Key: keyOf, Policy: every(5 * time.Millisecond)})
			c.Consumer, c.Filter = name, filter
			workers = append(workers, r.run(fn, c))
		}
		return workers
	}

	all := interleaved(90, "a", "b", "c", "d")
	active, sent := start(), 0
	for bodies := range slices.Chunk(all, 120) {
		standby := start()
		r.publish(bodies...)
		sent += len(bodies)
		r.eventually("some have landed", func() bool { return len(landed.all()) > sent-90 })
		for _, w := range active {
			w.stop()
		}
		active = standby
	}
	for name := range partitions {
		r.await(name, idle)
	}
	require.ElementsMatch(t, all, landed.all())
	landed.requireOrder(t)
}

func keyed(ackWait time.Duration, policy stage.Policy) natsretry.Config {
	c := config(settings{Workers: 4, Key: keyOf, Policy: policy})
	c.AckWait = ackWait
	return c
}

func TestASuccessorWaitsForWhatADeadProcessHeld(t *testing.T) {
	r := newRig(t)
	c := keyed(2*time.Second, every(time.Hour))
	r.publish(numbered("a", 10)...)
	first := r.run(fail, c)
	first.awaitCalls(1)
	r.unacknowledged(10)
	first.conn.Close()

	// The pin moves long before AckWait, as it does in an election.
	r.unpin()
	r.publish(numbered("a", 20)[10:]...)
	second := r.run(succeed, c)
	r.drained()
	require.Equal(t, numbered("a", 20), slices.Compact(second.called()))
}

func (r *rig) unpin() {
	stream, err := r.js.Stream(r.Context(), "WORK")
	require.NoError(r, err)
	require.NoError(r, stream.UnpinConsumer(r.Context(), "workers", "retrypipe"))
}

func TestAProcessThatIsCutOffStopsCallingBeforeAnotherStarts(t *testing.T) {
	r := newRig(t)
	network := r.wire()
	c := keyed(2*time.Second, every(10*time.Millisecond))
	r.publish(numbered("a", 10)...)
	first := r.runOn(r.connect(network.url), fail, c)
	first.awaitCalls(1)
	network.connectTo("")

	var atTakeover int
	var once sync.Once
	second := r.run(func(context.Context, jetstream.Msg) error {
		once.Do(func() { atTakeover = len(first.called()) })
		return nil
	}, c)
	r.drained()
	time.Sleep(100 * time.Millisecond)
	second.stop()
	require.Len(t, first.called(), atTakeover)

	// It serves again when it is back.
	network.connectTo(r.server.Addr().String())
	r.publish("b1")
	r.eventually("it is back", func() bool { return slices.Contains(first.called(), "b1") })
}

func TestAProcessThatIsCutOffEndsItsCallsWhateverItsGrace(t *testing.T) {
	r := newRig(t)
	network := r.wire()
	c := keyed(8*time.Second, every(0))
	c.Stage.Grace = time.Hour
	var landed landings
	first := r.runOn(r.connect(network.url), func(ctx context.Context, _ jetstream.Msg) error {
		<-ctx.Done()
		time.Sleep(500 * time.Millisecond) // It has a quarter of AckWait to end.
		return errors.Join(landed.add("the first call ends"), ctx.Err())
	}, c)
	time.Sleep(200 * time.Millisecond) // Its lease then begins, and ends, between two heartbeats.
	r.publish("a1")
	first.awaitCalls(1)
	network.connectTo("")
	r.run(landed.take, c)
	r.drained()
	require.Equal(t, []string{"the first call ends", "a1"}, landed.all())
}

func TestAPinThatKeepsMovingBetweenLiveProcessesBreaksNoOrder(t *testing.T) {
	r := newRig(t)
	var landed landings
	chance, pause := strategy.Seeded(2), rand.New(rand.NewPCG(1, 2))
	for range 3 {
		r.run(func(ctx context.Context, m jetstream.Msg) error {
			if chance() < 0.5 {
				return errDown
			}
			return landed.take(ctx, m)
		}, keyed(2*time.Second, every(10*time.Millisecond)))
	}
	r.unacknowledged(0)
	all := interleaved(60, "a", "b", "c")
	for bodies := range slices.Chunk(all, 15) {
		r.publish(bodies...)
		time.Sleep(time.Duration(pause.IntN(100)) * time.Millisecond)
		r.unpin()
	}
	r.drained()
	require.ElementsMatch(t, all, landed.distinct())
	landed.requireOrder(t)
}
