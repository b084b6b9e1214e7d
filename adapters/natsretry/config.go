package natsretry

import (
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/stage"
)

const (
	defaultAckWait       = 30 * time.Second
	defaultMaxDeliveries = 50

	minAckWait = 100 * time.Millisecond
	maxHeld    = 1 << 20
)

// Config sets up [Run].
type Config struct {
	// Stream holds the messages. It must exist.
	Stream string
	// Consumer names a durable pull consumer. It is created if it is missing,
	// and otherwise refused if a setting of it would lose or reorder messages.
	Consumer string
	// Filter limits the consumer to these subjects, such as one partition. All
	// the messages of a key must go to one consumer. Nil means the whole stream,
	// or what an existing consumer has.
	Filter []string
	// AckWait is how long the messages of a process that has died stay held.
	// Zero means 30 seconds, or what an existing consumer has.
	AckWait time.Duration
	// DeadSubject receives the messages that give up. Some stream must store it,
	// and it must not feed this consumer.
	DeadSubject string
	// MaxDeliveries stops a message that keeps killing workers. Its neighbours
	// are delivered as often as it is, and a graceful stop counts too, so the
	// count alone convicts nobody. Past a fifth of the limit, messages get their
	// first call one at a time, in random order. Past the limit, the first whose
	// turn comes in a Run becomes a dead letter, uncalled, with [ErrMaxDeliveries].
	// Zero means 50.
	MaxDeliveries int
	// Stage holds the settings of the stage. Journal and Ordered must be unset.
	// MaxPending is at most 1,048,576. Unset, it is 10,000 or the consumer's
	// MaxAckPending, whichever is less; with Key the two are always equal.
	Stage stage.Config[jetstream.Msg]
}

// ErrMaxDeliveries is matched by the error of a message that [Config.MaxDeliveries] stopped.
var ErrMaxDeliveries = errors.New("natsretry: delivered too many times")

func (c *Config) validate() error {
	switch {
	case c.Stream == "":
		return errors.New("Stream is empty; it must name a stream")
	case c.Consumer == "":
		return errors.New("Consumer is empty; it must name a durable consumer")
	case !literal(c.DeadSubject):
		return fmt.Errorf("DeadSubject is %q; it must be a subject without wildcards", c.DeadSubject)
	case c.AckWait != 0 && c.AckWait < minAckWait:
		return fmt.Errorf("AckWait is %v; it must be 0, or %v or more", c.AckWait, minAckWait)
	case c.MaxDeliveries < 0:
		return fmt.Errorf("MaxDeliveries is %d; it must be 0 or more", c.MaxDeliveries)
	case c.Stage.MaxPending > maxHeld:
		return fmt.Errorf("Stage.MaxPending is %d; it must be %d or less", c.Stage.MaxPending, maxHeld)
	case c.Stage.Journal != nil:
		return fmt.Errorf("Stage.Journal is a %T; it must be nil, since the stream is the journal", c.Stage.Journal)
	case c.Stage.Ordered:
		return errors.New("Stage.Ordered is set, but Run has no results to order; Key orders the calls")
	}
	return c.Stage.Validate()
}

// keyed reports whether order matters, so that one process at a time may serve the consumer.
func (c *Config) keyed() bool { return c.Stage.Key != nil }

// named puts the consumer's name before err, if there is one.
func (c *Config) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("natsretry: consumer %q of stream %q: %w", c.Consumer, c.Stream, err)
}
