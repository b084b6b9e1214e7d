package grpcretry_test

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/retrypipe/retrypipe/adapters/grpcretry"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// clientInMemory is a client that has yet to connect, for tests in virtual time.
func clientInMemory(t *testing.T, p stage.Policy, serviceConfig string, answers ...answer) func(context.Context) error {
	listener, s := bufconn.Listen(1<<16), grpc.NewServer()
	health.RegisterHealthServer(s, &server{answers: answers})
	go s.Serve(listener) //nolint:errcheck // It ends with Stop.
	t.Cleanup(s.Stop)
	conn, err := grpc.NewClient("passthrough:///memory", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
		grpc.WithDefaultServiceConfig(serviceConfig), grpc.WithUnaryInterceptor(grpcretry.UnaryClientInterceptor(p)))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return func(ctx context.Context) error {
		_, err := health.NewHealthClient(conn).Check(ctx, &health.HealthCheckRequest{})
		return err
	}
}

const oneSecondTimeout = `{"methodConfig": [{"name": [{"service": "grpc.health.v1.Health"}], "timeout": "1s"}]}`

func TestTheServiceConfigsTimeoutCoversAllAttempts(t *testing.T) {
	for name, backoff := range map[string]time.Duration{"in a retry": 600 * time.Millisecond, "in a backoff": time.Hour} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				second := func(ctx context.Context) error {
					if backoff > time.Second {
						return down(ctx)
					}
					if deadline, _ := ctx.Deadline(); time.Until(deadline) != time.Second-backoff {
						t.Errorf("the server is told of %v", time.Until(deadline))
					}
					return hang(ctx)
				}
				call := clientInMemory(t, stage.Policy{Backoff: strategy.Fixed(backoff)}, oneSecondTimeout, down, second, down, second)
				for range 2 { // The first call begins before the connection has its config.
					start := time.Now()
					err := call(t.Context())
					require.Equal(t, time.Second, time.Since(start))
					require.Equal(t, codes.DeadlineExceeded, status.Code(err))
					require.ErrorIs(t, err, context.DeadlineExceeded)
					require.ErrorContains(t, err, "(after Unavailable: the server says no)")
					require.True(t, strategy.IsUnavailable(err))
				}
			})
		})
	}
}

func TestRetriesThatFitInTheServiceConfigsTimeoutAreMade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		call := clientInMemory(t, stage.Policy{Backoff: strategy.Fixed(300 * time.Millisecond)}, oneSecondTimeout, down, down, down)
		require.NoError(t, call(t.Context()))
	})
}
