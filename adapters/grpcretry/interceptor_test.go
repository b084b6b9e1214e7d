package grpcretry_test

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/retrypipe/retrypipe/adapters/grpcretry"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

var (
	noWait   = stage.Policy{Backoff: strategy.Fixed(0)}
	longWait = stage.Policy{Backoff: strategy.Fixed(time.Hour)}
	down     = fail(codes.Unavailable)
)

func TestARetryKeepsTheCallersMetadataAndCountsTheAttemptsBeforeIt(t *testing.T) {
	s := serve(t, down, down)
	ctx := metadata.AppendToOutgoingContext(t.Context(), "tenant", "a")
	require.NoError(t, s.client(t, grpcretry.UnaryClientInterceptor(noWait))(ctx))
	var counts [][]string
	for _, md := range s.received() {
		require.Equal(t, []string{"a"}, md["tenant"])
		counts = append(counts, md["grpc-previous-rpc-attempts"])
	}
	require.Equal(t, [][]string{nil, {"1"}, {"2"}}, counts)
}

func TestACallerSeesTheLastAttemptsStatusAndMetadata(t *testing.T) {
	named := func(name string) answer {
		return func(ctx context.Context) error {
			md := metadata.Pairs("name", name)
			if err := errors.Join(grpc.SetHeader(ctx, md), grpc.SetTrailer(ctx, md)); err != nil {
				return err
			}
			return status.Error(codes.Unavailable, name)
		}
	}
	s := serve(t, named("1"), named("2"), named("3"), named("4"))
	var header, trailer metadata.MD
	var finished []error
	err := s.client(t, grpcretry.UnaryClientInterceptor(noWait))(t.Context(),
		grpc.Header(&header), grpc.Trailer(&trailer), grpc.OnFinish(func(err error) { finished = append(finished, err) }))
	require.Equal(t, status.New(codes.Unavailable, "4").String(), status.Convert(err).String())
	require.Equal(t, []string{"4"}, header["name"])
	require.Equal(t, []string{"4"}, trailer["name"])
	require.Equal(t, []error{err}, finished)
}

func TestAnAttemptThatReachesNoServerInheritsNoMetadata(t *testing.T) {
	s := serve(t, func(ctx context.Context) error {
		return cmp.Or(grpc.SetHeader(ctx, metadata.Pairs("name", "1")), down.pushback("1")(ctx))
	})
	var hints []time.Duration
	p := noWait
	p.Hooks.OnRetry = func(_ context.Context, e hooks.Event) error {
		hints = append(hints, e.Delay)
		s.grpc.Stop()
		return nil
	}
	var header, trailer metadata.MD
	err := s.client(t, grpcretry.UnaryClientInterceptor(p))(t.Context(), grpc.Header(&header), grpc.Trailer(&trailer))
	require.Empty(t, header)
	require.Equal(t, codes.Unavailable, status.Code(err))
	require.Equal(t, []time.Duration{time.Millisecond, 0, 0}, hints)
	require.Empty(t, trailer)
}

func TestAWaitThatWouldPassTheCallersDeadlineGivesTheServersStatusAtOnce(t *testing.T) {
	for name, tc := range map[string]struct {
		policy stage.Policy
		answer answer
		hint   time.Duration
	}{
		"a backoff": {longWait, down, 0},
		"a hint":    {noWait, retryInfo(codes.Unavailable, time.Minute), time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			err := clientInMemory(t, tc.policy, "{}", tc.answer)(ctx)
			require.Zero(t, time.Since(start), name)
			require.Equal(t, codes.Unavailable, status.Code(err), name)
			hint, _ := strategy.Hint(err)
			require.Equal(t, tc.hint, hint, name)
			require.True(t, strategy.IsUnavailable(err), name)
		})
	}
}

func TestACallersDeadlineThatPassesInARetryGivesDeadlineExceeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		err := clientInMemory(t, noWait, "{}", down, hang)(ctx)
		require.Equal(t, 2*time.Second, time.Since(start))
		require.Equal(t, codes.DeadlineExceeded, status.Code(err))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Contains(t, status.Convert(err).Message(), "(after Unavailable: the server says no)")
		require.False(t, strategy.IsPermanent(err))
	})
}

// lateTimer is a context whose deadline has passed, and whose timer has not fired.
type lateTimer struct{ context.Context }

func (lateTimer) Deadline() (time.Time, bool) { return time.Unix(1, 0), true }

func TestADeadlineThatGRPCNoticesFirstStartsNoRetry(t *testing.T) {
	p := noWait
	p.Hooks.OnRetry = func(context.Context, hooks.Event) error { t.Error("it retries"); return nil }
	err := serve(t).client(t, grpcretry.UnaryClientInterceptor(p))(lateTimer{t.Context()})
	require.Equal(t, codes.DeadlineExceeded, status.Code(err))
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestARetryReplacesACountThatAProxyHasForwarded(t *testing.T) {
	s := serve(t, down)
	ctx := metadata.AppendToOutgoingContext(t.Context(), "grpc-previous-rpc-attempts", "7")
	require.NoError(t, s.client(t, grpcretry.UnaryClientInterceptor(noWait))(ctx))
	require.Equal(t, []string{"1"}, s.received()[1]["grpc-previous-rpc-attempts"])
}

func TestACancellationEndsTheWaitAndKeepsItsCause(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	errShutdown := errors.New("shutting down")
	p := longWait
	p.Hooks.OnRetry = func(context.Context, hooks.Event) error { cancel(errShutdown); return nil }
	s := serve(t, down)
	call := s.client(t, grpcretry.UnaryClientInterceptor(p))
	for range 2 { // The second call starts cancelled.
		err := call(ctx)
		require.Equal(t, codes.Canceled, status.Code(err))
		require.ErrorIs(t, err, errShutdown)
		require.Len(t, s.received(), 1)
	}
}

func TestAFinalAnswerThatComesWithACancellationIsKept(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancelAfter := func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		defer cancel()
		return next(ctx, method, req, reply, cc, opts...)
	}
	err := serve(t, fail(codes.NotFound)).client(t, grpcretry.UnaryClientInterceptor(noWait), cancelAfter)(ctx)
	require.Equal(t, codes.NotFound, status.Code(err))
}

func TestAnAttemptThatTimesOutIsRetried(t *testing.T) {
	p := noWait
	p.AttemptTimeout, p.MaxAttempts = 50*time.Millisecond, stage.Unlimited
	s := serve(t, hang, hang)
	require.NoError(t, s.client(t, grpcretry.UnaryClientInterceptor(p))(t.Context()))
}

func TestAStageRetriesACallThatItsOwnTimeoutEnded(t *testing.T) {
	call := serve(t, hang, hang).client(t, grpcretry.UnaryClientInterceptor(noWait))
	p := noWait
	p.AttemptTimeout, p.MaxAttempts = 50*time.Millisecond, stage.Unlimited
	_, err := stage.Do(t.Context(), p, func(ctx context.Context, _ int) (struct{}, error) { return struct{}{}, grpcretry.Check(call(ctx)) })
	require.NoError(t, err)
}

func TestALimitOfThePolicyGivesTheServersStatusAtOnce(t *testing.T) {
	for name, p := range map[string]stage.Policy{
		"MaxRetryAfter": {MaxRetryAfter: time.Second},
		"MaxElapsed":    {MaxElapsed: time.Second},
		"ShouldRetry":   {Hooks: hooks.Hooks{ShouldRetry: func(context.Context, hooks.Event) (bool, error) { return false, nil }}},
	} {
		err := serve(t, retryInfo(codes.ResourceExhausted, 10*time.Minute)).client(t, grpcretry.UnaryClientInterceptor(p))(t.Context())
		require.Equal(t, "the server says no", status.Convert(err).Message(), name)
		require.Len(t, status.Convert(err).Details(), 1, name)
	}
}

func TestABadPolicyIsRefusedByNameAndSendsNothing(t *testing.T) {
	s := serve(t)
	err := s.client(t, grpcretry.UnaryClientInterceptor(stage.Policy{MaxAttempts: -1}))(t.Context())
	require.Equal(t, codes.Internal, status.Code(err))
	require.ErrorContains(t, err, "MaxAttempts is -1")
	require.Empty(t, s.received())
}

func TestCallsThatShareOptionsDoNotShareState(t *testing.T) {
	p := noWait
	p.MaxAttempts = stage.Unlimited
	call := serve(t, slices.Repeat([]answer{down.pushback("1")}, 100)...).client(t, grpcretry.UnaryClientInterceptor(p))
	shared := append(make([]grpc.CallOption, 0, 8), grpc.WaitForReady(true))
	errs := make([]error, 50)
	var calls sync.WaitGroup
	for i := range errs {
		calls.Go(func() { errs[i] = call(t.Context(), shared...) })
	}
	calls.Wait()
	require.NoError(t, errors.Join(errs...))
}

func TestAgainFromAnInnerInterceptorReachesTheStageAroundTheCall(t *testing.T) {
	calls := 0
	notDone := func(context.Context, string, any, any, *grpc.ClientConn, grpc.UnaryInvoker, ...grpc.CallOption) error {
		calls++
		return strategy.Again(time.Minute)
	}
	wait, again := strategy.IsAgain(grpcretry.Check(serve(t).client(t, grpcretry.UnaryClientInterceptor(noWait), notDone)(t.Context())))
	require.True(t, again)
	require.Equal(t, time.Minute, wait)
	require.Equal(t, 1, calls)
}
