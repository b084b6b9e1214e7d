package httpretry

import (
	"io"
	"net/http"
	"sync"
	"time"
)

// Reading a body to its end saves the connection for reuse. Past these limits a
// new connection is cheaper. The time is real, whatever the policy's clock, since
// it is spent on the network.
const (
	drainLimit   = 64 << 10
	drainTimeout = 500 * time.Millisecond
)

// drain copies the body of resp to w, within the limits, and closes it.
func drain(w io.Writer, resp *http.Response) {
	if resp == nil || resp.Body == nil {
		return
	}
	closeBody := sync.OnceFunc(func() { discard(resp) })
	defer closeBody()
	// Closing a response's body ends a Read that is blocked on it.
	defer time.AfterFunc(drainTimeout, closeBody).Stop()
	_, _ = io.CopyN(w, resp.Body, drainLimit+1) // the extra byte finds the end of a body of just that size
}

// discard closes resp unread. Like http.Client, it allows a Base to leave the body nil.
func discard(resp *http.Response) {
	if resp != nil && resp.Body != nil {
		_ = resp.Body.Close()
	}
}
