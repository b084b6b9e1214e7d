package grpcretry

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
)

// mayHaveTimeout reports whether the service config may give method a timeout. A
// connection that is not ready may have no config until a call has resolved its name.
func mayHaveTimeout(cc *grpc.ClientConn, method string) bool {
	return cc != nil && (cc.GetMethodConfig(method).Timeout != nil || cc.GetState() != connectivity.Ready)
}

// withinTimeout makes the service config's timeout cover all attempts and waits, as in
// gRFC A6; gRPC would start it again with each. At that timeout it calls stop, which ends whole.
func (c *call) withinTimeout(whole context.Context, stop context.CancelFunc, invoke grpc.UnaryInvoker) grpc.UnaryInvoker {
	began := time.Now()
	var deadline time.Time
	return func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, opts ...grpc.CallOption) error {
		if !deadline.IsZero() { // So that the server is told how much is left.
			ctx, cancel := context.WithDeadline(ctx, deadline)
			defer cancel()
			return invoke(ctx, method, req, reply, cc, opts...)
		}
		err := invoke(ctx, method, req, reply, cc, opts...)
		if timeout := cc.GetMethodConfig(method).Timeout; err != nil && timeout != nil && *timeout >= 0 {
			deadline = began.Add(*timeout)
			limited, cancel := context.WithDeadline(c.ctx, deadline)
			context.AfterFunc(limited, stop)
			context.AfterFunc(whole, cancel)
			c.ctx = limited
		}
		return err
	}
}
