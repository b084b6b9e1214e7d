package natsretry

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/internal/guard"
	"github.com/retrypipe/retrypipe/stage"
)

const (
	defaultAckWait       = 30 * time.Second
	defaultMaxDeliveries = 50
	defaultMaxBytes      = 64 << 20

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
	// DeadSubject receives the messages that give up. Some stream must store it
	// and keep what it stores, and it must not feed this consumer.
	DeadSubject string
	// MaxDeliveries stops a poison message, one that keeps crashing the process. Past
	// the limit it becomes a dead letter, uncalled, with [ErrMaxDeliveries], once it is told
	// from the messages that were held with it. Graceful stops do not count. Zero means 50.
	MaxDeliveries int
	// MaxBytes stops fetching once the held messages are this large together, so they pass
	// it by one message at most. A process that takes over from another, to keep their
	// order, also fetches all that the other held. Zero means 64 MiB.
	MaxBytes int
	// Stage holds the settings of the stage. Journal and Ordered must be unset.
	// With no breaker it gets a default one; [stage.NoBreaker] turns that off.
	// MaxPending is at most 1,048,576. Unset, it is 10,000 or the consumer's
	// MaxAckPending, whichever is less; with Key the two are always equal.
	Stage stage.Config[jetstream.Msg]
}

// ErrMaxDeliveries is matched by the error of a message that [Config.MaxDeliveries] stopped.
var ErrMaxDeliveries = errors.New("natsretry: delivered too many times")

func (c *Config) validate() error {
	switch {
	case !literal(c.DeadSubject):
		return fmt.Errorf("DeadSubject is %q; it must be a subject without wildcards", c.DeadSubject)
	case c.Stage.Journal != nil:
		return fmt.Errorf("Stage.Journal is a %T; it must be nil, since the stream is the journal", c.Stage.Journal)
	case c.Stage.Ordered:
		return errors.New("Stage.Ordered is set, but Run has no results to order; Key orders the calls")
	}
	return c.Stage.Validate()
}

// SourceConfig sets up [Consume].
type SourceConfig struct {
	// These are as in [Config].
	Stream        string
	Consumer      string
	Filter        []string
	AckWait       time.Duration
	MaxDeliveries int
	MaxBytes      int

	// Exclusive lets one process at a time serve the consumer, while any others
	// stand by, so that messages enter the pipeline in the stream's order. Set it
	// if a stage of the pipeline has a Key or is Ordered.
	Exclusive bool
	// Key names the messages whose order matters under Exclusive. A finished message
	// is acknowledged only after the earlier ones of its key, so that what a restart
	// repeats ends with the newest. Until then it counts towards MaxPending and MaxBytes.
	// The empty string is no key, and nil means the subject.
	Key func(jetstream.Msg) string
	// MaxPending is the most messages held, at most 1,048,576. Zero means 10,000 or
	// the consumer's MaxAckPending, whichever is less; with Exclusive the two are
	// always equal.
	MaxPending int
}

// settingNames is what the user calls the settings that Run and Consume name differently.
type settingNames struct{ config, exclusive, maxPending string }

func (s *source) validate() error {
	switch {
	case s.js == nil:
		return errors.New("js is nil")
	case s.Stream == "":
		return errors.New("Stream is empty; it must name a stream")
	case s.Consumer == "":
		return errors.New("Consumer is empty; it must name a durable consumer")
	case s.AckWait != 0 && s.AckWait < minAckWait:
		return fmt.Errorf("AckWait is %v; it must be 0, or %v or more", s.AckWait, minAckWait)
	case s.MaxPending < 0 || s.MaxPending > maxHeld:
		return fmt.Errorf("%s is %d; it must be from 0 to %d", s.names.maxPending, s.MaxPending, maxHeld)
	case s.Key != nil && !s.Exclusive:
		return errors.New("Key is set, and Exclusive is not; processes that share a consumer keep no order")
	}
	return cmp.Or(guard.NotNegative("MaxDeliveries", s.MaxDeliveries), guard.NotNegative("MaxBytes", s.MaxBytes))
}
