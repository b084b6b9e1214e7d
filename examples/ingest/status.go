package main

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/retrypipe/retrypipe/adapters/statuspage"
)

// serveStatus shows source at address, which is on loopback unless it names a host.
// The page has no actions, since a record that was cancelled would be in no file.
func serveStatus(address string, source statuspage.Source) (*http.Server, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port))
	if err != nil {
		return nil, err
	}
	page := statuspage.New(statuspage.Config{
		Hosts:    []string{address},
		Describe: func(item any) string { return fmt.Sprint("line ", item.(record).Line) },
	})
	page.Add("send", source)
	server := &http.Server{Handler: page, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // The job goes on without its page.
	fmt.Printf("Status page: http://%s/\n", listener.Addr())
	return server, nil
}
