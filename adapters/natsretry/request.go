package natsretry

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/internal/wakeup"
	"github.com/retrypipe/retrypipe/strategy"
)

const requestTimeout = 2 * time.Second

// temporaryCodes is the server's answers that mean "not now": JetStream is unavailable,
// the stream is offline, the same ID is being stored, and too many requests.
var temporaryCodes = []jetstream.ErrorCode{10008, 10118, 10158, 10167}

// requestContext returns the context for one request, which the end of ctx does not cut short.
func requestContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
}

// retry calls try until it wants no other call, or ctx has ended. It is not stage.Do, which gives up just
// before a deadline: a key's next message would then be called though the last is not acknowledged.
func (s *source) retry(ctx context.Context, warning string, try func() (again bool, err error)) error {
	again, err := try()
	if again {
		s.log().WarnContext(ctx, "natsretry: "+warning, "error", err)
	}
	for pause := 50 * time.Millisecond; again && wakeup.Sleep(ctx, pause/2+rand.N(pause/2)); pause = min(2*pause, time.Second) {
		again, err = try()
	}
	if again {
		return errors.Join(ctx.Err(), err)
	}
	return err
}

// retryRequest calls send until it succeeds, is refused for good, or ctx ends. The
// first try is made in any case, for the sake of a call that ended within Grace.
func (s *source) retryRequest(ctx context.Context, what string, send func(context.Context) error) error {
	return s.retry(ctx, what+" is not confirmed; trying until it is", func() (bool, error) {
		ctx, cancel := requestContext(ctx)
		defer cancel()
		err := send(ctx)
		_, refused := errors.AsType[*jetstream.APIError](err)
		if refused && !hasCode(err, temporaryCodes...) || errors.Is(err, nats.ErrMaxPayload) || errors.Is(err, nats.ErrConnectionClosed) {
			err = strategy.Permanent(err)
		}
		return err != nil && !strategy.IsPermanent(err), err
	})
}

// hasCode reports whether the server answered with one of codes.
func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, refusal.ErrorCode)
}

// ask publishes body to each subject, and returns a channel with room for n replies. The caller must call end.
func (s *source) ask(body []byte, n int, subjects ...string) (replies chan *nats.Msg, end func(), err error) {
	replies = make(chan *nats.Msg, n)
	inbox, err := s.conn.ChanSubscribe(s.conn.NewInbox(), replies)
	for i := 0; i < len(subjects) && err == nil; i++ {
		err = s.conn.PublishRequest(subjects[i], inbox.Subject, body)
	}
	return replies, func() { _ = inbox.Unsubscribe() }, err // It fails only if there is no subscription.
}
