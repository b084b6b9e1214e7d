// Package local starts a NATS server in this process, for the example and the tests.
package local

import (
	"errors"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// Start starts a server with JetStream on loopback, and waits until it takes
// connections. If options has no port, the server picks a free one.
func Start(options *server.Options) (*server.Server, error) {
	options.Host, options.JetStream, options.NoLog, options.NoSigs = "127.0.0.1", true, true, true
	if options.Port == 0 {
		options.Port = server.RANDOM_PORT
	}
	s, err := server.NewServer(options)
	if err != nil {
		return nil, err
	}
	s.Start()
	if !s.ReadyForConnections(30 * time.Second) {
		Stop(s)
		return nil, errors.New("the NATS server did not start")
	}
	return s, nil
}

// Stop stops a server, and waits until it has let go of its port and its files.
func Stop(s *server.Server) {
	s.Shutdown()
	s.WaitForShutdown()
}
