package natsretry_test

import (
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
)

// wire is a network between a client and the rig's server, which can fail.
type wire struct {
	url string

	mu    sync.Mutex
	to    string            // "" while it is cut
	edit  *strings.Replacer // for what the server sends; it must keep the length
	conns []net.Conn
	stall sync.RWMutex    // while it is locked, what the server sends is delayed
	delay time.Duration   // of each write of the server, on new connections
	muted atomic.Bool     // what the clients send is lost
	last  atomic.Value    // if set, a text after which it is muted
	log   strings.Builder // what the clients have sent
}

func (r *rig) wire() *wire {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(r, err)
	w := &wire{url: "nats://" + listener.Addr().String(), to: r.server.Addr().String()}
	r.Cleanup(func() {
		listener.Close()
		w.connectTo("")
	})
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			w.join(near)
		}
	}()
	return w
}

func (w *wire) join(near net.Conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	far, err := net.Dial("tcp", w.to)
	if err != nil {
		near.Close()
		return
	}
	w.conns = append(w.conns, near, far)
	forward := func(to io.Writer, from net.Conn) {
		_, _ = io.Copy(to, from)
		near.Close()
		far.Close()
	}
	go forward(io.MultiWriter(w, unlessMuted{w, far}), near)
	go forward(editor{near, w.edit, &w.stall, w.delay}, far)
}

type editor struct {
	to    io.Writer
	edit  *strings.Replacer
	stall *sync.RWMutex
	delay time.Duration
}

func (e editor) Write(p []byte) (int, error) {
	e.stall.RLock()
	defer e.stall.RUnlock()
	time.Sleep(e.delay)
	if e.edit == nil {
		return e.to.Write(p)
	}
	return e.edit.WriteString(e.to, string(p))
}

// mute loses what the clients send, until connectTo.
func (w *wire) mute() { w.muted.Store(true) }

type unlessMuted struct {
	wire *wire
	to   io.Writer
}

func (u unlessMuted) Write(p []byte) (int, error) {
	if u.wire.muted.Load() {
		return len(p), nil
	}
	if last, _ := u.wire.last.Load().(string); last != "" && strings.Contains(string(p), last) {
		u.wire.mute()
	}
	return u.to.Write(p)
}

// slowDown makes the server seem far away, on new connections.
func (w *wire) slowDown(delay time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.delay = delay
}

func (w *wire) fetches() int { return strings.Count(w.sent(), "CONSUMER.MSG.NEXT") }

// rewrite changes what the server says on new connections.
func (w *wire) rewrite(oldAndNew ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.edit = strings.NewReplacer(oldAndNew...)
}

// connectTo breaks the connections, and sends new ones to an address, or nowhere.
func (w *wire) connectTo(to string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, conn := range w.conns {
		conn.Close()
	}
	w.to, w.conns = to, nil
	w.muted.Store(false)
}

// Write logs what a client sends.
func (w *wire) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(p)
}

func (w *wire) sent() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.String()
}
