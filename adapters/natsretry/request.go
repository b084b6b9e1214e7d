package natsretry

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

const requestTimeout = 2 * time.Second

// temporaryCodes is the server's answers that mean "not now": JetStream is unavailable,
// the stream is offline, the same ID is being stored, and too many requests.
var temporaryCodes = []jetstream.ErrorCode{10008, 10118, 10158, 10167}

var untilAnswered = stage.Policy{
	MaxAttempts:    stage.Unlimited,
	AttemptTimeout: requestTimeout,
	Backoff:        strategy.Exponential(50 * time.Millisecond).Max(time.Second).Jitter(strategy.EqualJitter),
}

// hiddenDeadline makes Do try until the context has ended. If it gave up just before the
// deadline, a key's next message would be called though the last is not acknowledged.
type hiddenDeadline struct{ context.Context }

func (hiddenDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }

// requestContext returns the context for one request, which the end of ctx does not cut short.
func requestContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
}

// retryRequest calls send until it succeeds, is refused for good, or ctx ends. The
// first try is made in any case, for the sake of a call that ended within Grace.
func (s *source) retryRequest(ctx context.Context, what string, send func(context.Context) error) error {
	try := func(ctx context.Context, _ int) (struct{}, error) {
		err := send(ctx)
		_, refused := errors.AsType[*jetstream.APIError](err)
		if refused && !hasCode(err, temporaryCodes...) || errors.Is(err, nats.ErrMaxPayload) || errors.Is(err, nats.ErrConnectionClosed) {
			err = strategy.Permanent(err)
		}
		return struct{}{}, err
	}
	first, cancel := requestContext(ctx)
	defer cancel()
	_, err := try(first, 1)
	if err == nil || strategy.IsPermanent(err) {
		return err
	}
	s.log().WarnContext(ctx, "natsretry: "+what+" is not confirmed; trying until it is", "error", err)
	_, err = stage.Do(hiddenDeadline{ctx}, untilAnswered, try)
	return err
}

// hasCode reports whether the server answered with one of codes.
func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, refusal.ErrorCode)
}
