package grpcretry_test

import (
	"context"
	"fmt"
	"log"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/retrypipe/retrypipe/adapters/grpcretry"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

// The server is unavailable for two attempts.
func ExampleUnaryClientInterceptor() {
	s := must(startServer(fail(codes.Unavailable), fail(codes.Unavailable)))
	defer s.grpc.Stop()
	address, creds := s.address, insecure.NewCredentials()

	retry := grpcretry.UnaryClientInterceptor(stage.Policy{MaxAttempts: 5, AttemptTimeout: 10 * time.Second})
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(creds), grpc.WithUnaryInterceptor(retry))
	if err != nil {
		log.Panic(err)
	}
	defer conn.Close()

	reply, err := health.NewHealthClient(conn).Check(context.Background(), &health.HealthCheckRequest{})
	fmt.Println(reply.GetStatus(), err)
	// Output: SERVING <nil>
}

// The server refuses the first item for good, and asks the second to wait.
func ExampleCheckTrailer() {
	s := must(startServer(fail(codes.NotFound), fail(codes.Unavailable).pushback("20")))
	defer s.grpc.Stop()
	conn := must(grpc.NewClient(s.address, grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	client := health.NewHealthClient(conn)

	ask := stage.Retry(func(ctx context.Context, service string) (*health.HealthCheckResponse, error) {
		var trailer metadata.MD
		reply, err := client.Check(ctx, &health.HealthCheckRequest{Service: service}, grpc.Trailer(&trailer))
		return reply, grpcretry.CheckTrailer(err, trailer)
	}, stage.Config[string]{})

	services := pipeline.From(slices.Values([]string{"billing", "search"}))
	replies := must(pipeline.Then(services, ask).DeadLetters(func(_ context.Context, f pipeline.Failure) error {
		fmt.Println(f.Item, f.Outcome, status.Code(f.Err))
		return nil
	}).Collect(context.Background()))
	fmt.Println(replies[0].GetStatus())
	// Output:
	// billing declined NotFound
	// SERVING
}
