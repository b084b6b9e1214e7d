package main

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

// serve shows page at address until the server is closed. The page has no log-in,
// so an address with no host, such as ":8080", is on loopback only.
func serve(page http.Handler, address string, out io.Writer) (*http.Server, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, fmt.Errorf("-status: %w", err)
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port))
	if err != nil {
		return nil, fmt.Errorf("-status: %w", err)
	}
	fmt.Fprintf(out, "the status page is at http://%s/\n", listener.Addr())
	server := &http.Server{Handler: page, ReadHeaderTimeout: 10 * time.Second}
	go server.Serve(listener) //nolint:errcheck // The pipeline goes on without its page.
	return server, nil
}

func describe(item any) string { return fmt.Sprint("order ", item.(Row).ID) }
