package grpcretry_test

import (
	"context"
	"fmt"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/retrypipe/retrypipe/adapters/grpcretry"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// BenchmarkInterceptor times a call over an invoker that does nothing, with some keys of outgoing metadata.
func BenchmarkInterceptor(b *testing.B) {
	intercept := grpcretry.UnaryClientInterceptor(stage.Policy{Backoff: strategy.Fixed(0)})
	conn := serve(b).connect(b)
	unavailable := status.Error(codes.Unavailable, "The server is restarting")
	for _, attempts := range []int{1, 2} {
		for _, keys := range []int{0, 10, 100} {
			b.Run(fmt.Sprintf("attempts=%d/keys=%d", attempts, keys), func(b *testing.B) {
				md := metadata.MD{}
				for i := range keys {
					md.Set(fmt.Sprint("key-", i), "value")
				}
				ctx, calls := metadata.NewOutgoingContext(b.Context(), md), 0
				invoke := func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error {
					calls++
					if calls%attempts != 0 {
						return unavailable
					}
					return nil
				}
				b.ReportAllocs()
				for b.Loop() {
					if err := intercept(ctx, "/service/Method", nil, nil, conn, invoke); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
