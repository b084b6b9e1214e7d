package grpcretry_test

import (
	"context"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
)

// answer is how the server ends one call.
type answer func(context.Context) error

func fail(code codes.Code) answer {
	return func(context.Context) error { return status.Error(code, "the server says no") }
}

func hang(ctx context.Context) error {
	<-ctx.Done()
	return status.FromContextError(ctx.Err()).Err()
}

func retryInfo(code codes.Code, delay time.Duration) answer {
	return func(context.Context) error {
		st, err := status.New(code, "the server says no").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(delay)})
		if err != nil {
			return err
		}
		return st.Err()
	}
}

func (a answer) pushback(values ...string) answer {
	return func(ctx context.Context) error {
		if err := grpc.SetTrailer(ctx, metadata.MD{"grpc-retry-pushback-ms": values}); err != nil {
			return err
		}
		return a(ctx)
	}
}

// server is a real gRPC server on loopback. It gives its answers in order, and then succeeds.
type server struct {
	health.UnimplementedHealthServer
	grpc    *grpc.Server
	address string
	answers []answer

	mu    sync.Mutex
	calls []metadata.MD
}

func startServer(answers ...answer) (*server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &server{grpc: grpc.NewServer(grpc.MaxRecvMsgSize(1024)), address: listener.Addr().String(), answers: answers}
	health.RegisterHealthServer(s.grpc, s)
	go s.grpc.Serve(listener) //nolint:errcheck // It ends with Stop.
	return s, nil
}

func serve(t testing.TB, answers ...answer) *server {
	s, err := startServer(answers...)
	require.NoError(t, err)
	t.Cleanup(s.grpc.Stop)
	return s
}

func (s *server) Check(ctx context.Context, _ *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	md, _ := metadata.FromIncomingContext(ctx)
	s.mu.Lock()
	n := len(s.calls)
	s.calls = append(s.calls, md)
	s.mu.Unlock()
	if n < len(s.answers) {
		return nil, s.answers[n](ctx)
	}
	return &health.HealthCheckResponse{Status: health.HealthCheckResponse_SERVING}, nil
}

func (s *server) received() []metadata.MD {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}

// connect returns a connection that is ready, so that no test's deadline has to cover the dial.
func (s *server) connect(t testing.TB, through ...grpc.UnaryClientInterceptor) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+s.address, grpc.WithNoProxy(),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithChainUnaryInterceptor(through...))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	conn.Connect()
	for state := conn.GetState(); state != connectivity.Ready; state = conn.GetState() {
		conn.WaitForStateChange(t.Context(), state)
	}
	return conn
}

// client returns a function that makes one call.
func (s *server) client(t testing.TB, through ...grpc.UnaryClientInterceptor) func(context.Context, ...grpc.CallOption) error {
	conn := s.connect(t, through...)
	return func(ctx context.Context, opts ...grpc.CallOption) error {
		service, _ := ctx.Value(serviceKey{}).(string)
		reply, err := health.NewHealthClient(conn).Check(ctx, &health.HealthCheckRequest{Service: service}, opts...)
		if err == nil && reply.GetStatus() != health.HealthCheckResponse_SERVING {
			t.Errorf("the reply is %v", reply)
		}
		return err
	}
}

// serviceKey is the context's key for the text of a request.
type serviceKey struct{}
