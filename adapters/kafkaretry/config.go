package kafkaretry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/retrypipe/retrypipe/internal/guard"
)

// Config sets up [Consume].
type Config struct {
	// Client has the options of the franz-go client: brokers, TLS, SASL and so
	// on. Add kgo.ServerSideBalancer() for the group protocol of KIP-848.
	//
	// Two defaults differ from franz-go's, and options here override them:
	// FetchIsolationLevel is ReadCommitted, and FetchMaxWait is 100ms. Fetches may
	// be smaller than FetchMaxBytes, to bound memory. Group callbacks, such as
	// OnPartitionsRevoked, are called after this package's own.
	// BlockRebalanceOnPoll, WithPools and the autocommit options are refused, and
	// WithContext has no effect.
	Client []kgo.Opt
	// Group is the consumer group. It must be set.
	Group string
	// Topics must name at least one topic. With kgo.ConsumeRegex, they are patterns.
	Topics []string
	// CommitEvery is the time between commits. Zero means 1s.
	CommitEvery time.Duration
	// MaxBytes limits the keys, values and headers of the unfinished records. One
	// of several partitions takes at most half. A larger record goes alone. Below
	// the default, it also shrinks what is fetched ahead. Zero means 64 MiB.
	MaxBytes int
	// MaxRecords limits the unfinished records of each partition. Zero means 2,000.
	MaxRecords int
}

func (c Config) withDefaults() Config {
	c.Client, c.Topics = slices.Clone(c.Client), slices.Clone(c.Topics)
	c.CommitEvery = cmp.Or(c.CommitEvery, time.Second)
	c.MaxBytes = cmp.Or(c.MaxBytes, 64<<20)
	c.MaxRecords = cmp.Or(c.MaxRecords, 2000)
	return c
}

// readAhead limits both the backlogs and the fetch buffers that records keep in memory.
// It follows MaxBytes, so that one setting sizes all of a member's memory.
func (c Config) readAhead() int { return min(max(c.MaxBytes/2, 2<<20), 32<<20) }

func (c Config) validate() error {
	switch {
	case c.Group == "":
		return errors.New("Group is empty; it must name a consumer group")
	case len(c.Topics) == 0:
		return errors.New("Topics is empty; it must name at least one topic")
	case slices.Contains(c.Topics, ""):
		return fmt.Errorf("Topics is %q; no name may be empty", c.Topics)
	case slices.Contains(c.Client, nil):
		return errors.New("Client has a nil option")
	}
	return cmp.Or(guard.NotNegative("CommitEvery", c.CommitEvery), guard.NotNegative("MaxBytes", c.MaxBytes), guard.NotNegative("MaxRecords", c.MaxRecords))
}

// clientDefaults go before the user's options.
var clientDefaults = []kgo.Opt{
	kgo.FetchIsolationLevel(kgo.ReadCommitted()),
	// A partition that is resumed must wait for the fetch that is under way.
	kgo.FetchMaxWait(100 * time.Millisecond),
}

// readOptions returns a closed client, for option. Options are opaque, and only a client can read them.
func readOptions(opts ...kgo.Opt) (*kgo.Client, error) {
	refuse := func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported }
	client, err := kgo.NewClient(append(opts, kgo.Dialer(refuse))...)
	if err != nil {
		return nil, fmt.Errorf("Client: %w", err)
	}
	client.Close()
	return client, nil
}

// consumerOptions checks what c.Client says of the group and of fetching, and returns it for option.
func (c Config) consumerOptions() (*kgo.Client, error) {
	opts := []kgo.Opt{kgo.DisableAutoCommit(), kgo.ConsumerGroup(c.Group), kgo.ConsumeTopics(c.Topics...)}
	for _, opt := range c.Client {
		switch opt.(type) {
		case kgo.GroupOpt, kgo.ConsumerOpt:
			opts = append(opts, opt)
		}
	}
	probe, err := readOptions(opts...)
	if err != nil {
		return nil, err
	}
	group, topics := option[string](probe, kgo.ConsumerGroup), option[[]string](probe, kgo.ConsumeTopics)
	switch {
	case group != c.Group:
		err = fmt.Errorf("Client has ConsumerGroup(%q), but Group is %q; leave the option out", group, c.Group)
	case slices.ContainsFunc(topics, func(topic string) bool { return !slices.Contains(c.Topics, topic) }):
		err = fmt.Errorf("Client has ConsumeTopics(%q), but Topics is %q; leave the option out", topics, c.Topics)
	case option[bool](probe, kgo.BlockRebalanceOnPoll):
		err = errors.New("Client has BlockRebalanceOnPoll; leave it out, since a revoke already waits for running calls")
	}
	return probe, err
}

// option returns the client's value for one of franz-go's option functions.
func option[T any](client *kgo.Client, optionFunc any) T {
	value, _ := client.OptValue(optionFunc).(T)
	return value
}
