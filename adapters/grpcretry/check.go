package grpcretry

import (
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/retrypipe/retrypipe/strategy"
)

const pushbackKey = "grpc-retry-pushback-ms"

// Check marks the error of a gRPC call as [strategy.Permanent], or with the server's
// [strategy.RetryAfter]. It returns nil, and an error with no status, as they are.
//
// Pushback comes in the call's trailer, not in its error. Check knows of it if the
// call went through [UnaryClientInterceptor]; otherwise use [CheckTrailer].
func Check(err error) error { return CheckTrailer(err, nil) }

// CheckTrailer is [Check] for a call whose trailer was kept with
// [google.golang.org/grpc.Trailer], or read from a stream.
func CheckTrailer(err error, trailer metadata.MD) error {
	st, hasStatus := status.FromError(err)
	if err == nil || !hasStatus {
		return err
	}
	pushback, forbidden := pushbackOf(trailer)
	delay, invited := retryInfoOf(st)
	switch {
	case forbidden, !invited && !isTemporary(st) && !mayHaveRun(st.Code()):
		return &statusError{strategy.Permanent(err), st}
	case invited, pushback > 0:
		return &statusError{strategy.RetryAfter(err, max(pushback, delay)), st}
	}
	return err
}

// isTemporary reports whether the server could not take the call, and may take a later one.
func isTemporary(st *status.Status) bool {
	// Only the text tells gRPC's own limit on a message from a server's quota.
	tooLarge := strings.Contains(strings.ToLower(st.Message()), "larger than max") || strings.Contains(st.Message(), "exceeds maximum size")
	return st.Code() == codes.Unavailable || st.Code() == codes.ResourceExhausted && !tooLarge
}

// mayHaveRun reports whether code means that a call was cut short, perhaps after it took effect.
func mayHaveRun(code codes.Code) bool {
	return code == codes.Aborted || code == codes.DeadlineExceeded || code == codes.Canceled
}

// pushbackOf returns the wait that a trailer asks for, or that it forbids a retry.
func pushbackOf(trailer metadata.MD) (wait time.Duration, forbidden bool) {
	values := trailer.Get(pushbackKey)
	if len(values) == 0 {
		return 0, false
	}
	ms, err := strconv.ParseInt(values[0], 10, 32)
	return time.Duration(ms) * time.Millisecond, err != nil || ms < 0 || len(values) > 1
}

// retryInfoOf returns the longest delay of a status's RetryInfo details, and whether it has any.
func retryInfoOf(st *status.Status) (delay time.Duration, found bool) {
	for _, detail := range st.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			delay, found = max(delay, info.GetRetryDelay().AsDuration()), true
		}
	}
	return delay, found
}

// statusError gives an error a status. Without it, gRPC would replace the message
// of a marked error with the error's whole text.
type statusError struct {
	err    error
	status *status.Status
}

func (e *statusError) Error() string              { return e.err.Error() }
func (e *statusError) Unwrap() error              { return e.err }
func (e *statusError) GRPCStatus() *status.Status { return e.status }
