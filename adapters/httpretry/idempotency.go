package httpretry

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/retrypipe/retrypipe/stage"
)

// idempotentMethod reports whether sending req twice has the effect of sending it once: RFC 9110, section 9.2.2.
func idempotentMethod(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return false
}

// idempotencyKey reports whether the headers of req allow it to be repeated, and whether the server gets a
// key. As in net/http, a header with no values allows it and is not sent.
func idempotencyKey(req *http.Request) (repeatable, sent bool) {
	for name, values := range req.Header { // A map that was filled directly may have any letter case.
		if !strings.EqualFold(name, "Idempotency-Key") && !strings.EqualFold(name, "X-Idempotency-Key") {
			continue
		}
		if len(values) == 0 {
			repeatable = true
		} else if strings.Trim(values[0], `" `) != "" {
			return true, true
		}
	}
	return repeatable, false
}

func sendsKey(req *http.Request) bool {
	_, sent := idempotencyKey(req)
	return sent
}

// isRetry reports whether req is made by a later attempt of a stage or of stage.Do.
func isRetry(req *http.Request) bool { return stage.AttemptNumber(req.Context()) > 1 }

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// connTrace finds out how often one attempt's request may have reached the server.
// The error cannot tell: a connection that closes in the TLS handshake gives the
// same io.EOF as one that closes after the request.
type connTrace struct {
	hooks  httptrace.ClientTrace
	wanted atomic.Bool  // Base looked for a connection
	got    atomic.Int32 // the connections that it used; net/http resends by itself if a reused one breaks
}

func withConnTrace(ctx context.Context) (context.Context, *connTrace) {
	t := new(connTrace)
	t.hooks.GetConn = func(string) { t.wanted.Store(true) }
	t.hooks.GotConn = func(httptrace.GotConnInfo) { t.got.Add(1) }
	return httptrace.WithClientTrace(ctx, &t.hooks), t
}

// sends returns how often the request may have been sent by an attempt that ended
// with err. t is nil if the attempt was not traced.
func (t *connTrace) sends(err error) int {
	if t != nil && t.got.Load() > 0 {
		return int(t.got.Load())
	}
	if err != nil && ((t != nil && t.wanted.Load()) || failedToDial(err)) {
		return 0
	}
	return 1
}

// failedToDial reports whether err is from opening a connection. A *url.Error is
// from a client inside Base, which may have sent the request and then been redirected.
func failedToDial(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ((ok && (op.Op == "dial" || op.Op == "proxyconnect")) || wraps[*net.DNSError](err)) && !wraps[*url.Error](err)
}
