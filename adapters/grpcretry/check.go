package grpcretry

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

const pushbackKey = "grpc-retry-pushback-ms"

// Check marks the error of a gRPC call as [strategy.Permanent] or [strategy.Unavailable],
// or with the server's [strategy.RetryAfter]. A message over a size limit also matches
// [stage.ErrTooLarge]. Check returns nil, and an error with no status, as they are.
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
		err = strategy.Permanent(err)
	case invited, pushback > 0:
		err = strategy.RetryAfter(err, max(pushback, delay))
	case isTemporary(st), st.Code() == codes.DeadlineExceeded:
		err = strategy.Unavailable(err)
	default:
		return err
	}
	return &statusError{err, st}
}

// isTemporary reports whether the server or the network failed a call, and a later one may work.
func isTemporary(st *status.Status) bool {
	switch st.Code() {
	case codes.Unavailable:
		return true
	case codes.ResourceExhausted:
		return !isTooLarge(st)
	case codes.Internal, codes.Unknown, codes.Canceled:
		return streamBroke.MatchString(st.Message()) && !strings.HasSuffix(st.Message(), "HTTP_1_1_REQUIRED")
	}
	return false
}

// Only the text tells a broken stream from a server's own error, and a limit on a message's size from a quota.
var (
	streamBroke = regexp.MustCompile(`RST_STREAM|closed the stream without sending trailers|^unexpected EOF$`)
	// The words of gRPC for Go, C, Java, .NET and JavaScript, and of Connect.
	overSizeLimit = regexp.MustCompile(`(?i)larger than (configured )?max|message too large|exceeds maximum size|` +
		`maximum configured message size|a size larger than|exceeds sendMaxBytes`)
)

func isTooLarge(st *status.Status) bool {
	return st.Code() == codes.ResourceExhausted && overSizeLimit.MatchString(st.Message())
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

// Is makes a message over a size limit halve its batch, unless the server invites a retry.
func (e *statusError) Is(target error) bool {
	return target == stage.ErrTooLarge && isTooLarge(e.status) && strategy.IsPermanent(e.err)
}
