package httpretry

import (
	"io"
	"sync"
	"time"
)

// Reading a body to its end saves the connection for reuse. Past these limits
// a new connection is cheaper.
const (
	drainLimit    = 64 << 10
	drainPatience = time.Second
)

// drain copies body to w, up to drainLimit, and closes it. Patience is real
// time, whatever the policy's clock, since it is spent on the network.
func drain(w io.Writer, body io.ReadCloser, patience time.Duration) {
	if body == nil {
		return
	}
	closeBody := sync.OnceFunc(func() { _ = body.Close() })
	defer closeBody()
	// Closing a response's body ends a Read that is blocked on it.
	defer time.AfterFunc(patience, closeBody).Stop()
	_, _ = io.CopyN(w, body, drainLimit+1) // the extra byte finds the end of a body of just that size
}
