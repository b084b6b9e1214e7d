package grpcretry_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/retrypipe/retrypipe/adapters/grpcretry"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestEachCodeIsRetriedOrFinal(t *testing.T) {
	byInterceptor := []codes.Code{codes.Unavailable, codes.ResourceExhausted}
	byStage := append([]codes.Code{codes.Aborted, codes.DeadlineExceeded, codes.Canceled}, byInterceptor...)
	for code := codes.Canceled; code <= codes.Unauthenticated+1; code++ {
		s := serve(t, fail(code), fail(code))
		checked := grpcretry.Check(s.client(t)(t.Context()))
		require.Equal(t, slices.Contains(byStage, code), !strategy.IsPermanent(checked), code)
		require.Equal(t, slices.Contains(byInterceptor, code) || code == codes.DeadlineExceeded, strategy.IsUnavailable(checked), code)
		require.NotErrorIs(t, checked, stage.ErrTooLarge)

		err := s.client(t, grpcretry.UnaryClientInterceptor(noWait))(t.Context())
		if slices.Contains(byInterceptor, code) {
			require.NoError(t, err, code)
			continue
		}
		require.Len(t, s.received(), 2, code)
		require.Equal(t, code, status.Code(err))
		require.Equal(t, slices.Contains(byStage, code), !strategy.IsPermanent(err), "a stage around the call decides as Check would: %v", code)
	}
}

func TestPushbackAndRetryInfoDecideWhetherAndWhen(t *testing.T) {
	const final = -1
	for name, tc := range map[string]struct {
		answer answer
		wait   time.Duration
	}{
		"pushback":                       {down.pushback("1500"), 1500 * time.Millisecond},
		"pushback of 0":                  {down.pushback("0"), 0},
		"negative pushback":              {down.pushback("-1"), final},
		"unreadable pushback":            {down.pushback("soon"), final},
		"empty pushback":                 {down.pushback(""), final},
		"pushback over 32 bits":          {down.pushback("2147483648"), final},
		"two pushbacks":                  {down.pushback("1", "2"), final},
		"pushback on a final code":       {fail(codes.Internal).pushback("10"), final},
		"RetryInfo":                      {retryInfo(codes.ResourceExhausted, time.Minute), time.Minute},
		"RetryInfo on a final code":      {retryInfo(codes.Internal, time.Second), time.Second},
		"negative RetryInfo":             {retryInfo(codes.Unavailable, -time.Second), 0},
		"RetryInfo and longer pushback":  {retryInfo(codes.Unavailable, time.Second).pushback("2000"), 2 * time.Second},
		"RetryInfo and shorter pushback": {retryInfo(codes.Unavailable, time.Second).pushback("20"), time.Second},
		"RetryInfo against pushback":     {retryInfo(codes.Unavailable, time.Second).pushback("-1"), final},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, tc.answer, tc.answer, tc.answer)
			var trailer metadata.MD
			plain := s.client(t)(t.Context(), grpc.Trailer(&trailer))
			oneAttempt := s.client(t, grpcretry.UnaryClientInterceptor(stage.Policy{MaxAttempts: 1}))
			for _, err := range []error{grpcretry.CheckTrailer(plain, trailer), grpcretry.Check(oneAttempt(t.Context()))} {
				wait, _ := strategy.Hint(err)
				if strategy.IsPermanent(err) {
					wait = final
				}
				require.Equal(t, tc.wait, wait)
				require.True(t, proto.Equal(status.Convert(plain).Proto(), status.Convert(err).Proto()), "the status is %v", status.Convert(err))
				require.EqualError(t, err, plain.Error())
				require.ErrorIs(t, err, plain)
			}

			chosen, errSeen := time.Duration(final), errors.New("seen")
			p := noWait
			p.Hooks.OnRetry = func(_ context.Context, e hooks.Event) error { chosen = e.Delay; return errSeen }
			err := s.client(t, grpcretry.UnaryClientInterceptor(p))(t.Context())
			require.Equal(t, tc.wait, chosen)
			require.Equal(t, tc.wait != final, errors.Is(err, errSeen))
		})
	}
}

func TestAMessageThatIsTooLargeIsFinal(t *testing.T) {
	call := serve(t).client(t)
	large := context.WithValue(t.Context(), serviceKey{}, string(make([]byte, 2000)))
	for _, err := range []error{
		call(large), call(large, grpc.MaxCallSendMsgSize(10)), call(large, grpc.UseCompressor(gzip.Name)), call(t.Context(), grpc.MaxCallRecvMsgSize(1)),
	} {
		require.Equal(t, codes.ResourceExhausted, status.Code(err))
		require.True(t, strategy.IsPermanent(grpcretry.Check(err)), err)
		require.ErrorIs(t, grpcretry.Check(err), stage.ErrTooLarge)
	}
}

func TestOtherServersWordsForTooLargeAreFinalAndAQuotaIsNot(t *testing.T) {
	for text, tooLarge := range map[string]bool{
		"Received message exceeds the maximum configured message size.": true, // grpc-dotnet
		"Sending message exceeds the maximum configured message size.":  true,
		"message size 4194305 is larger than configured max 4194304":    true, // connect-go
		"compressed message size 14 exceeds sendMaxBytes 8":             true,
		"Received message larger than max (17825792 vs 16777216)":       true, // grpc-js
		"Received message that decompresses to a size larger than 1024": true,
		"Attempted to send message with a size larger than 67108864":    true,
		"gRPC message exceeds maximum size 4194304: 5000000":            true, // grpc-java
		"Quota exceeded for quota metric 'Write requests'":              false,
		"the rate exceeds the maximum of 100 a second":                  false,
	} {
		err := grpcretry.Check(status.Error(codes.ResourceExhausted, text))
		require.Equal(t, tooLarge, strategy.IsPermanent(err), text)
		require.Equal(t, tooLarge, errors.Is(err, stage.ErrTooLarge), text)
		require.Equal(t, !tooLarge, strategy.IsUnavailable(err), text)
	}
}

func TestABatchThatIsTooLargeIsHalved(t *testing.T) {
	call := serve(t).client(t, grpcretry.UnaryClientInterceptor(noWait))
	send := stage.RetryBatch(func(ctx context.Context, rows []string) ([]struct{}, error) {
		return nil, call(context.WithValue(ctx, serviceKey{}, strings.Join(rows, "")))
	}, stage.Batching[string]{Size: 8, Linger: time.Hour}, stage.Config[string]{})
	rows := slices.Repeat([]string{strings.Repeat("x", 400)}, 8)
	require.NoError(t, pipeline.Then(pipeline.From(slices.Values(rows)), send).Drain(t.Context()))
}

func TestAStreamThatAProxyResetsIsRetried(t *testing.T) {
	for name, breakStream := range map[string]http.HandlerFunc{
		"a reset": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"no trailers": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/grpc")
			w.(http.Flusher).Flush()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t)
			var requests atomic.Int32
			proxy := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if requests.Add(1) <= 3 {
					breakStream(w, r)
				} else {
					s.grpc.ServeHTTP(w, r)
				}
			}))
			proxy.Config.Protocols = new(http.Protocols)
			proxy.Config.Protocols.SetUnencryptedHTTP2(true)
			proxy.Start()
			t.Cleanup(proxy.Close)
			s.address = proxy.Listener.Addr().String()

			err := grpcretry.Check(s.client(t)(t.Context()))
			require.Equal(t, codes.Internal, status.Code(err))
			require.True(t, strategy.IsUnavailable(err), err)
			require.NoError(t, s.client(t, grpcretry.UnaryClientInterceptor(noWait))(t.Context()))
			require.EqualValues(t, 4, requests.Load())
		})
	}
}

func TestAResetThatAsksForOtherSettingsIsFinal(t *testing.T) {
	const reset = "stream terminated by RST_STREAM with error code: "
	require.True(t, strategy.IsPermanent(grpcretry.Check(status.Error(codes.Internal, reset+"HTTP_1_1_REQUIRED"))))
	require.True(t, strategy.IsPermanent(grpcretry.Check(status.Error(codes.PermissionDenied, reset+"INADEQUATE_SECURITY"))))
}

func TestTheErrorsOfAServerThatStopsAreUnavailable(t *testing.T) {
	s := serve(t, hang)
	call := s.client(t)
	go func() {
		for len(s.received()) == 0 {
			time.Sleep(time.Millisecond)
		}
		s.grpc.Stop()
	}()
	for range 2 { // One is cut off, and the next finds no server.
		err := grpcretry.Check(call(t.Context()))
		require.True(t, strategy.IsUnavailable(err), err)
	}
}

func TestCheckSeesThroughWrappingAndLeavesOtherErrorsAlone(t *testing.T) {
	require.NoError(t, grpcretry.Check(nil))
	other := errors.New("no status")
	require.Same(t, other, grpcretry.Check(other))

	wrapped := fmt.Errorf("lookup: %w", status.Error(codes.NotFound, "gone"))
	checked := grpcretry.Check(wrapped)
	require.True(t, strategy.IsPermanent(checked))
	require.Equal(t, status.Convert(wrapped).String(), status.Convert(checked).String())
}
