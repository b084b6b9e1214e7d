package natsretry

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// What a client may answer to a delivery.
const (
	replyAck      = "+ACK"
	replyNak      = "-NAK"
	replyProgress = "+WPI"
	replyTerm     = "+TERM"
)

// delivery is a message that this process holds. It is the [jetstream.Msg] that the
// user gets: the client's own type comes only from its fetch, which pull replaces.
type delivery struct {
	msg     *nats.Msg
	meta    jetstream.MsgMetadata
	size    int // in bytes, with its subjects and headers
	session *session

	// answered is set once the user has acknowledged the message. The adapter's own
	// replies ignore it, so that the user cannot keep a message from being settled.
	answered atomic.Bool
	// letters counts the dead letters that were written for it.
	letters atomic.Int32

	isSuspect bool  // it has come so often that it may be crashing the process
	unfit     error // if set, it fails uncalled: it is poison, or Key has panicked

	// Only Consume uses these.
	self     [1]jetstream.Msg // what Parse returns for it, so that this needs no allocation
	feeder   *feeder
	key      string // see ackOrder
	finished bool

	calls int // of Run's function
}

func newDelivery(s *session, m *nats.Msg, size int) (*delivery, error) {
	meta, err := m.Metadata()
	if err != nil {
		return nil, err
	}
	return &delivery{msg: m, size: size, session: s, meta: jetstream.MsgMetadata{
		Sequence:     jetstream.SequencePair{Consumer: meta.Sequence.Consumer, Stream: meta.Sequence.Stream},
		NumDelivered: meta.NumDelivered,
		NumPending:   meta.NumPending,
		Timestamp:    meta.Timestamp,
		Stream:       meta.Stream,
		Consumer:     meta.Consumer,
		Domain:       meta.Domain,
	}}, nil
}

// reply sends an answer, and does not wait for the server to confirm it.
func (d *delivery) reply(answer string) error {
	return d.session.conn.Publish(d.msg.Reply, []byte(answer))
}

func (d *delivery) Metadata() (*jetstream.MsgMetadata, error) { return new(d.meta), nil }
func (d *delivery) Data() []byte                              { return d.msg.Data }
func (d *delivery) Headers() nats.Header                      { return d.msg.Header }
func (d *delivery) Subject() string                           { return d.msg.Subject }
func (d *delivery) Reply() string                             { return d.msg.Reply }

func (d *delivery) InProgress() error                  { return d.reply(replyProgress) }
func (d *delivery) Ack() error                         { return d.replyOnce(replyAck) }
func (d *delivery) Nak() error                         { return d.replyOnce(replyNak) }
func (d *delivery) Term() error                        { return d.replyOnce(replyTerm) }
func (d *delivery) TermWithReason(reason string) error { return d.replyOnce(replyTerm + " " + reason) }

func (d *delivery) NakWithDelay(delay time.Duration) error {
	return d.replyOnce(fmt.Sprintf(`%s {"delay": %d}`, replyNak, delay))
}

func (d *delivery) DoubleAck(ctx context.Context) error {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.session.js.Options().DefaultTimeout)
		defer cancel()
	}
	return d.once(func() error { return d.confirmAck(ctx) })
}

// confirmAck acknowledges the message, and waits for the server to confirm that.
func (d *delivery) confirmAck(ctx context.Context) error {
	_, err := d.session.conn.RequestWithContext(ctx, d.msg.Reply, []byte(replyAck))
	return err
}

func (d *delivery) replyOnce(answer string) error {
	return d.once(func() error { return d.reply(answer) })
}

// once sends the user's answer, unless one has been sent.
func (d *delivery) once(send func() error) error {
	if d.answered.Load() {
		return jetstream.ErrMsgAlreadyAckd
	}
	err := send()
	d.answered.CompareAndSwap(false, err == nil)
	return err
}
