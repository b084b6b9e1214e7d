package strategy_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/strategy"
)

type sqlError string

func (e sqlError) Error() string    { return "SQLSTATE " + string(e) }
func (e sqlError) SQLState() string { return string(e) }

// errorList cannot be compared with ==.
type errorList []error

func (l errorList) Error() string   { return "several errors" }
func (l errorList) Unwrap() []error { return l }

func TestUnavailableKeepsTheErrorAsItIs(t *testing.T) {
	require.NoError(t, strategy.Unavailable(nil))
	marked := strategy.Unavailable(io.EOF)
	require.ErrorIs(t, marked, io.EOF)
	require.EqualError(t, marked, "EOF")
	require.False(t, strategy.IsPermanent(marked))
	_, hinted := strategy.Hint(marked)
	require.False(t, hinted)
}

func TestWhichErrorsAreUnavailable(t *testing.T) {
	plain := errors.New("plain")
	for want, errs := range map[bool][]error{
		true: {
			strategy.Unavailable(plain), strategy.RetryAfter(plain, 0), strategy.Unavailable(sqlError("23505")),
			sqlError("08006"), sqlError("53300"), sqlError("57P01"), sqlError("57014"), sqlError("25006"),
			context.DeadlineExceeded, os.ErrDeadlineExceeded, &net.OpError{Op: "read", Err: plain}, &net.DNSError{IsNotFound: true},
			syscall.ECONNRESET, syscall.ECONNREFUSED, io.ErrUnexpectedEOF, driver.ErrBadConn,
			&url.Error{Op: "Post", Err: errors.New("http: server closed idle connection")},
			&url.Error{Op: "Post", Err: errors.New("http2: server sent GOAWAY and closed the connection; LastStreamID=1")},
		},
		false: {
			plain, context.Canceled, io.EOF, sql.ErrNoRows, &fs.PathError{Op: "open", Err: syscall.ENOENT},
			sqlError("23505"), sqlError("40001"), sqlError("25P02"), sqlError(""),
			strategy.Permanent(strategy.Unavailable(plain)), strategy.Unavailable(strategy.Permanent(plain)), strategy.Permanent(syscall.ECONNRESET),
		},
	} {
		for _, err := range errs {
			for _, form := range []error{err, fmt.Errorf("saving: %w", err), errors.Join(plain, err), errorList{errorList{err}, plain}} {
				require.Equal(t, want, strategy.IsUnavailable(form), "%#v in %T", err, form)
			}
		}
	}
	require.False(t, strategy.IsUnavailable(nil))
}

func TestTheErrorsOfAnHTTPServerThatIsDownAreUnavailable(t *testing.T) {
	hijacked := func(act func(*net.TCPConn)) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := w.(http.Hijacker).Hijack() // HTTP/1.1 allows it.
			act(conn.(*net.TCPConn))
			conn.Close()
		}
	}
	sends := func(text string) http.HandlerFunc {
		return hijacked(func(conn *net.TCPConn) { _, _ = io.WriteString(conn, text) })
	}
	for name, handler := range map[string]http.HandlerFunc{
		"a closed port":         nil,
		"a reset":               hijacked(func(conn *net.TCPConn) { _ = conn.SetLinger(0) }),
		"closed with no answer": sends(""),
		"closed in the headers": sends("HTTP/1.1 200 OK\r\n"),
		"closed in the body":    sends("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nsome"),
		"silence":               func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		t.Run(name, func(t *testing.T) {
			s := httptest.NewServer(handler)
			defer s.Close()
			if handler == nil {
				s.Close()
			} else if name == "silence" {
				s.Client().Timeout = 10 * time.Millisecond
			}
			resp, err := s.Client().Get(s.URL)
			if err == nil {
				_, err = io.ReadAll(resp.Body)
				resp.Body.Close()
			}
			require.True(t, strategy.IsUnavailable(err), "%v", err)
		})
	}
}

func TestAnHTTP2ConnectionThatClosesIsUnavailable(t *testing.T) {
	s := httptest.NewUnstartedServer(nil)
	s.Config.Handler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) { s.CloseClientConnections() })
	s.EnableHTTP2 = true
	s.StartTLS()
	defer s.Close()
	_, err := s.Client().Get(s.URL) //nolint:bodyclose // There is no response.
	require.True(t, strategy.IsUnavailable(err), "%v", err)
}

func TestARequestThatIsWrongIsNotUnavailable(t *testing.T) {
	for _, address := range []string{"gopher://127.0.0.1", "http://%"} {
		_, err := http.Get(address) //nolint:bodyclose // There is no response.
		require.Error(t, err)
		require.False(t, strategy.IsUnavailable(err), err)
	}
}
