package grpcretry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

const previousAttemptsKey = "grpc-previous-rpc-attempts"

// UnaryClientInterceptor retries unary calls with [stage.Do]. docs/grpc.md says which
// calls it repeats, and what the caller gets when it gives up.
//
// If p is invalid, every call fails with the code Internal, and is not sent.
func UnaryClientInterceptor(p stage.Policy) grpc.UnaryClientInterceptor {
	invalid := p.Validate()
	return func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		c := &call{ctx: ctx}
		c.setOptions(opts)
		if invalid != nil {
			err := fmt.Errorf("grpcretry: %w", invalid)
			return c.finish(&statusError{strategy.Permanent(err), status.New(codes.Internal, err.Error())})
		}
		if mayHaveTimeout(cc, method) {
			var stop context.CancelFunc
			ctx, stop = context.WithCancel(ctx)
			defer stop()
			invoke = c.withinTimeout(ctx, stop, invoke)
		}
		_, err := stage.Do(ctx, p, func(ctx context.Context, attempt int) (struct{}, error) {
			if attempt > 1 {
				ctx = c.prepareRetry(ctx, attempt)
			}
			return struct{}{}, c.classify(ctx, invoke(ctx, method, req, reply, cc, c.options...))
		})
		return c.finish(c.callerError(err))
	}
}

// call is one call of the user's, with all its attempts.
type call struct {
	ctx      context.Context // the caller's, with any timeout of the service config
	options  []grpc.CallOption
	onFinish []func(error) // gRPC promises one call of each, so no attempt gets them
	trailer  metadata.MD

	last     error // of the last attempt, as CheckTrailer marks it
	previous error // of the attempt before that
	given    error // last as Do got it, which may be marked permanent too
}

func (c *call) setOptions(opts []grpc.CallOption) {
	c.options = append(make([]grpc.CallOption, 0, len(opts)+1), grpc.Trailer(&c.trailer))
	for _, option := range opts {
		if o, ok := option.(grpc.OnFinishCallOption); ok {
			c.onFinish = append(c.onFinish, o.OnFinish)
		} else {
			c.options = append(c.options, option)
		}
	}
}

// prepareRetry forgets the last attempt's metadata, which gRPC would leave in place
// if this one reached no server. It returns the attempt's context.
func (c *call) prepareRetry(ctx context.Context, attempt int) context.Context {
	for _, option := range c.options {
		switch o := option.(type) {
		case grpc.HeaderCallOption:
			*o.HeaderAddr = nil
		case grpc.TrailerCallOption:
			*o.TrailerAddr = nil
		}
	}
	md, ok := metadata.FromOutgoingContext(ctx) // a copy
	if !ok {
		md = metadata.MD{}
	}
	md.Set(previousAttemptsKey, strconv.Itoa(attempt-1))
	return metadata.NewOutgoingContext(ctx, md)
}

// classify keeps the error of an attempt that ran under ctx, and marks it for Do.
func (c *call) classify(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	c.previous, c.last = c.last, CheckTrailer(err, c.trailer)
	c.given = c.last

	st := status.Convert(err)
	_, invited := retryInfoOf(st)
	timedOut := hasEnded(ctx) && !hasEnded(c.ctx)
	if !isTemporary(st) && !invited && !timedOut {
		c.given = &statusError{strategy.Permanent(c.last), st}
	}
	return c.given
}

// hasEnded also reports a deadline that has passed while its timer is yet to fire,
// since the server can notice it first.
func hasEnded(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

// callerError turns the error of Do into the caller's.
func (c *call) callerError(err error) error {
	switch {
	case err == nil:
		return nil
	case hasEnded(c.ctx) && !strategy.IsPermanent(c.last):
		return c.contextError()
	case c.last != nil && errors.Is(err, c.given):
		return c.last
	}
	return err // A hook's.
}

// contextError reports the end of the caller's context. It is not permanent, since the
// caller may be a stage whose attempt has timed out.
func (c *call) contextError() error {
	reason := cmp.Or(c.ctx.Err(), context.DeadlineExceeded) // See hasEnded.
	code, message := status.FromContextError(reason).Code(), reason.Error()
	failure := c.last
	switch status.Code(failure) { // Skip an attempt that was cut short.
	case code:
		message, failure = status.Convert(failure).Message(), c.previous
	case codes.Canceled:
		failure = c.previous
	}
	if failure != nil {
		st := status.Convert(failure)
		message += fmt.Sprintf(" (after %v: %s)", st.Code(), st.Message())
	}
	st := status.New(code, message)
	return Check(&statusError{&endedError{st.Err(), errors.Join(reason, context.Cause(c.ctx))}, st})
}

// endedError is a status error that also matches its context's error and cause.
type endedError struct {
	error
	reasons error
}

// Is stands in for Unwrap, which would expose any marks on the cause.
func (e *endedError) Is(target error) bool { return errors.Is(e.reasons, target) }

func (c *call) finish(err error) error {
	for _, report := range c.onFinish {
		report(err)
	}
	return err
}
