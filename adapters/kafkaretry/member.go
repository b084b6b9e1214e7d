package kafkaretry

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// leaveTimeout is how long a member tries to tell the group that it is leaving.
const leaveTimeout = 5 * time.Second

// A member is one client's part in a consumer group. These goroutines share it:
//
//	poll     reads records into each partition's backlog (poll.go)
//	deliver  moves them from there into the pipeline (deliver.go)
//	admit    says how far each may be delivered (poison.go)
//	commit   commits what the ledgers allow (commit.go)
//	session  suspends the partitions while the coordinator is silent (session.go)
//	group    is franz-go's, and adds and removes partitions (rebalance.go)
//
// The first two end with the source. The others go on until close, because
// records still finish, and partitions still move, while a pipeline stops.
type member struct {
	config  Config
	options consumerOptions
	client  *kgo.Client
	sizer   *fetchSizer
	*errorLog

	ctx         context.Context // ends when the member is closed
	cancel      context.CancelFunc
	background  sync.WaitGroup
	failed      context.Context // its cause is the first permanent error
	fail        context.CancelCauseFunc
	reported    atomic.Bool   // the pipeline has been given that error
	deliverWake chan struct{} // there may be a record to deliver
	pollWake    chan struct{} // the backlogs have shrunk
	admitWake   chan struct{} // a partition needs its next round
	sourceEnded chan struct{} // closed once no poll will begin

	// commitLock is full during a commit, and guards metadataLimit. It is not a
	// mutex, because waiting for one would stop the clock of a synctest bubble.
	commitLock    chan struct{}
	metadataLimit int

	fetched  map[topicPartition]committed // passes from one group callback to the next
	lastPoll time.Time                    // belongs to the poll goroutine

	mu           sync.Mutex // never held across a request
	partitions   map[topicPartition]*partition
	draining     map[*partition]bool // withdrawn, maybe removed, and with records still in flight
	ready        []*partition        // those that may have a record to deliver, in turn
	assignment   *assignment         // waits for the poll goroutine to apply it
	resumable    []*partition        // suspended, and waiting for the poll goroutine to resume them
	alone        *partition          // if set, no other delivers
	cancelPoll   context.CancelFunc
	cancelCommit context.CancelFunc
	inFlightSize int // the sum of the partitions' inFlightSize
	backlogSize  int // of all backlogs, as growBacklog counts them
	bufferSize   int // the sum of the fetch buffers that are in use
}

func newMember(ctx context.Context, c Config) (*member, error) {
	if err := c.validate(); err != nil {
		return nil, err
	}
	options, err := c.readOptions()
	if err != nil {
		return nil, err
	}
	m := &member{
		config: c, options: options, metadataLimit: defaultMetadataLimit,
		errorLog:    &errorLog{group: c.Group, streaks: map[string]streak{}},
		sizer:       &fetchSizer{target: c.readAhead() / 4, responses: map[int32]int{}},
		deliverWake: make(chan struct{}, 1), pollWake: make(chan struct{}, 1), admitWake: make(chan struct{}, 1),
		sourceEnded: make(chan struct{}), commitLock: make(chan struct{}, 1),
		partitions: map[topicPartition]*partition{}, draining: map[*partition]bool{},
		cancelPoll: func() {}, cancelCommit: func() {},
	}
	m.ctx, m.cancel = context.WithCancel(context.WithoutCancel(ctx))
	m.failed, m.fail = context.WithCancelCause(context.Background())

	watch := newSessionWatch(options)
	_, err = kgo.NewClient(slices.Concat(clientDefaults, c.Client, []kgo.Opt{
		kgo.WithContext(m.ctx), kgo.ConsumerGroup(c.Group), kgo.ConsumeTopics(c.Topics...), kgo.DisableAutoCommit(),
		kgo.KeepControlRecords(),       // so that a commit can pass a transaction's marker at the end of the log
		kgo.KeepRetryableFetchErrors(), // so that a deleted topic is noticed
		kgo.WithHooks(m, m.sizer, watch), kgo.WithDecompressor(m.sizer),
		kgo.OnOffsetsFetched(m.onOffsetsFetched), kgo.AdjustFetchOffsetsFn(m.onStart),
		kgo.OnPartitionsRevoked(m.onRevoked), kgo.OnPartitionsLost(m.onLost),
	})...)
	if err != nil {
		m.cancel()
		return nil, fmt.Errorf("Client: %w", err)
	}
	m.sizer.start(m.client, options.decompressor)
	m.background.Go(m.admitWhenNeeded)
	m.background.Go(m.commitPeriodically)
	m.background.Go(func() { m.heartbeatWhileJoining(watch) })
	m.background.Go(func() { m.suspendWhenSilent(watch) })
	return m, nil
}

// OnNewClient implements kgo.HookNewClient. It runs before any of the group's callbacks.
func (m *member) OnNewClient(client *kgo.Client) {
	m.client, m.logger = client, option[kgo.Logger](client, kgo.WithLogger)
}

// run delivers records until ctx ends, the pipeline wants no more, or the member fails.
func (m *member) run(ctx context.Context, yield func(*kgo.Record) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer context.AfterFunc(m.failed, cancel)()
	go func() {
		defer close(m.sourceEnded)
		if err := m.poll(ctx); err != nil && ctx.Err() == nil {
			m.fail(err)
		}
	}()
	defer func() {
		cancel()
		<-m.sourceEnded
	}()
	m.deliver(ctx, yield)
	return m.unreportedFailure()
}

// unreportedFailure returns the member's failure to the first caller that asks.
func (m *member) unreportedFailure() error {
	if m.failed.Err() == nil {
		return nil
	}
	wasReported := m.reported.Swap(true)
	if wasReported {
		return nil
	}
	return context.Cause(m.failed)
}

// close commits, and leaves the group. No record is in the pipeline any more.
func (m *member) close(ctx context.Context) error {
	err := m.commitAndRemove(ctx, m.withdrawWhere(anyPartition))
	if m.failed.Err() != nil {
		err = m.unreportedFailure() // The commit's error would only repeat it.
	}
	giveUp := time.AfterFunc(leaveTimeout, m.cancel)
	defer giveUp.Stop()
	// An assignment that arrives during Close takes a lock that all clients share, which synctest forbids.
	m.client.LeaveGroup()
	m.client.Close()
	m.cancel()
	m.background.Wait()
	return err
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
