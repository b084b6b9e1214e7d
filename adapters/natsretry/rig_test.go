package natsretry_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/natsretry"
	"github.com/retrypipe/retrypipe/adapters/natsretry/internal/local"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// These tests run in real time, against real servers. None needs the machine to be
// fast: where something must not wait for AckWait, that is an hour.
const testTimeout = time.Minute

var (
	errDown    = errors.New("down")
	errRefused = strategy.Permanent(errors.New("refused"))
)

type (
	handler  = func(context.Context, jetstream.Msg) error
	settings = stage.Config[jetstream.Msg]
)

func succeed(context.Context, jetstream.Msg) error { return nil }
func fail(context.Context, jetstream.Msg) error    { return errDown }
func refuse(context.Context, jetstream.Msg) error  { return errRefused }

// failOnly fails the messages with a body or a key, and lets the others succeed.
func failOnly(name string) handler {
	return func(_ context.Context, m jetstream.Msg) error {
		if body := string(m.Data()); body == name || keyOfRow(body) == name {
			return errDown
		}
		return nil
	}
}

func every(d time.Duration) stage.Policy {
	return stage.Policy{MaxAttempts: stage.Unlimited, Backoff: strategy.Fixed(d)}
}

// The messages of these tests are strings such as "a1", on the subject "work.a".
func keyOf(m jetstream.Msg) string { return m.Subject() }

func numbered(key string, n int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, fmt.Sprint(key, i+1))
	}
	return bodies
}

func config(s settings) natsretry.Config {
	return natsretry.Config{Stream: "WORK", Consumer: "workers", DeadSubject: "dead", AckWait: time.Hour, Stage: s}
}

// rig is a server with the streams WORK and DEAD.
type rig struct {
	testing.TB
	options *server.Options
	server  *server.Server
	storage jetstream.StorageType
	url     string
	js      jetstream.JetStream
}

// newRig keeps its streams in memory, since tests that share a disk wait for each other's syncs.
func newRig(t testing.TB) *rig { return newRigWith(t, &server.Options{}, jetstream.MemoryStorage) }

func newRigOnDisk(t testing.TB) *rig { return newRigWith(t, &server.Options{}, jetstream.FileStorage) }

func newRigWith(t testing.TB, options *server.Options, storage jetstream.StorageType) *rig {
	if t, ok := t.(*testing.T); ok {
		t.Parallel()
	}
	options.StoreDir = t.TempDir()
	r := &rig{TB: t, options: options, storage: storage}
	r.startServer()
	t.Cleanup(func() { local.Stop(r.server) })
	r.url = r.server.ClientURL()
	r.js = r.connect(r.url)
	r.stream(jetstream.StreamConfig{Name: "WORK", Subjects: []string{"work.>"}})
	r.stream(jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead"}})
	return r
}

func (r *rig) startServer() {
	var err error
	r.server, err = local.Start(r.options.Clone())
	require.NoError(r, err)
}

func connect(url string) (jetstream.JetStream, error) {
	conn, err := nats.Connect(url, nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond), nats.Timeout(testTimeout))
	if err != nil {
		return nil, err
	}
	return jetstream.New(conn, jetstream.WithDefaultTimeout(testTimeout))
}

func (r *rig) connect(url string) jetstream.JetStream {
	js, err := connect(url)
	require.NoError(r, err)
	r.Cleanup(js.Conn().Close)
	return js
}

func (r *rig) stream(c jetstream.StreamConfig) {
	c.Storage = r.storage
	_, err := r.js.CreateOrUpdateStream(r.Context(), c)
	require.NoError(r, err)
}

func (r *rig) consumer(c jetstream.ConsumerConfig) {
	c.Durable = "workers"
	_, err := r.js.CreateOrUpdateConsumer(r.Context(), "WORK", c)
	require.NoError(r, err)
}

func (r *rig) publish(bodies ...string) {
	var acks []jetstream.PubAckFuture
	for _, body := range bodies {
		ack, err := r.js.PublishAsync("work."+keyOfRow(body), []byte(body), jetstream.WithStallWait(testTimeout))
		require.NoError(r, err)
		acks = append(acks, ack)
	}
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			require.NoError(r, err)
		}
	}
}

func (r *rig) publishMsg(header nats.Header, body []byte) {
	_, err := r.js.PublishMsg(r.Context(), &nats.Msg{Subject: "work.a", Header: header, Data: body})
	require.NoError(r, err)
}

// publishRaw sends a header block as it is, which the Go client could not.
func (r *rig) publishRaw(header, body string) {
	conn, err := net.Dial("tcp", r.server.Addr().String())
	require.NoError(r, err)
	defer conn.Close()
	_, err = fmt.Fprintf(conn, "CONNECT {\"headers\":true}\r\nSUB stored 1\r\nHPUB work.a stored %d %d\r\n%s%s\r\n",
		len(header), len(header)+len(body), header, body)
	require.NoError(r, err)
	for lines := bufio.NewScanner(conn); !strings.Contains(lines.Text(), `"seq"`); {
		require.True(r, lines.Scan(), "the message was not stored")
	}
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	for start := time.Now(); !holds(); time.Sleep(min(5*time.Millisecond+time.Since(start)/10, 100*time.Millisecond)) {
		require.True(r, time.Since(start) < testTimeout, "timed out waiting until %s", what)
	}
}

// await returns the state of a consumer, once that is as wanted.
func (r *rig) await(name string, wanted func(*jetstream.ConsumerInfo) bool) (info *jetstream.ConsumerInfo) {
	r.Helper()
	defer func() {
		if r.Failed() && info != nil {
			r.Logf("delivered %+v, floor %+v, %d unacknowledged, %d pending, %d redelivered, %d requests, pin %+v",
				info.Delivered.Consumer, info.AckFloor.Stream, info.NumAckPending, info.NumPending, info.NumRedelivered, info.NumWaiting, info.PriorityGroups)
		}
	}()
	r.eventually("the consumer is as wanted", func() bool {
		ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second)
		defer cancel()
		consumer, err := r.js.Consumer(ctx, "WORK", name)
		if err != nil {
			return false
		}
		info = consumer.CachedInfo()
		return wanted(info)
	})
	return info
}

func idle(info *jetstream.ConsumerInfo) bool {
	return info.Delivered.Consumer > 0 && info.NumPending == 0 && info.NumAckPending == 0
}

// drained waits until the consumer has finished all that was published. The server tells a
// consumer of a message after it has confirmed it, so being idle is not enough.
func (r *rig) drained() *jetstream.ConsumerInfo {
	r.Helper()
	return r.await("workers", func(info *jetstream.ConsumerInfo) bool {
		if !idle(info) || info.Config.FilterSubject != "" || len(info.Config.FilterSubjects) > 0 {
			return idle(info)
		}
		ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second)
		defer cancel()
		work, err := r.js.Stream(ctx, "WORK")
		return err == nil && info.Delivered.Stream >= work.CachedInfo().State.LastSeq
	})
}

func (r *rig) unacknowledged(n int) *jetstream.ConsumerInfo {
	r.Helper()
	return r.await("workers", func(info *jetstream.ConsumerInfo) bool { return info.NumAckPending == n })
}

func (r *rig) deadStream() (stream jetstream.Stream) {
	r.eventually("DEAD answers", func() bool {
		ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second) // A request is lost in an election.
		defer cancel()
		var err error
		stream, err = r.js.Stream(ctx, "DEAD")
		return err == nil
	})
	return stream
}

func (r *rig) deadCount() int { return int(r.deadStream().CachedInfo().State.Msgs) }

func (r *rig) dead() (letters []*jetstream.RawStreamMsg) {
	stream := r.deadStream()
	for seq := range stream.CachedInfo().State.LastSeq {
		m, err := stream.GetMsg(r.Context(), seq+1)
		require.NoError(r, err)
		letters = append(letters, m)
	}
	return letters
}

// worker is a Run on a connection of its own, and a record of its calls.
type worker struct {
	*rig
	conn   *nats.Conn
	cancel context.CancelFunc
	ended  func() error

	mu    sync.Mutex
	calls []string
}

func (r *rig) run(fn handler, c natsretry.Config) *worker { return r.runOn(r.connect(r.url), fn, c) }

func (r *rig) runOn(js jetstream.JetStream, fn handler, c natsretry.Config) *worker {
	return r.start(js, fn, func(ctx context.Context, fn handler) error { return natsretry.Run(ctx, js, fn, c) })
}

// start runs serve in the background, with a function that records its calls of fn.
func (r *rig) start(js jetstream.JetStream, fn handler, serve func(context.Context, handler) error) *worker {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	w := &worker{rig: r, conn: js.Conn(), cancel: cancel, ended: sync.OnceValue(func() error {
		select {
		case err := <-ended:
			return err
		case <-time.After(testTimeout):
			return errors.New("Run has not returned")
		}
	})}
	go func() {
		ended <- serve(ctx, func(ctx context.Context, m jetstream.Msg) error {
			w.mu.Lock()
			w.calls = append(w.calls, string(m.Data()))
			w.mu.Unlock()
			return fn(ctx, m)
		})
	}()
	r.Cleanup(func() {
		cancel()
		_ = w.ended() // A test that cares has looked.
	})
	return w
}

func (w *worker) stop() {
	w.Helper()
	w.cancel()
	require.NoError(w, w.ended())
}

func (w *worker) called() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.calls)
}

func (w *worker) awaitCalls(n int) {
	w.Helper()
	w.eventually(fmt.Sprint(n, " calls are made"), func() bool { return len(w.called()) >= n })
}
