package kafkaretry

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/retrypipe/retrypipe/internal/wakeup"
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
	options *kgo.Client // see Config.consumerOptions
	client  *kgo.Client
	sizer   *fetchSizer
	*errorLog

	ctx         context.Context // ends when the member is closed
	cancel      context.CancelFunc
	background  sync.WaitGroup
	failed      context.Context // its cause is the first permanent error
	fail        context.CancelCauseFunc
	reported    atomic.Bool   // the pipeline has been given that error
	deliverWake wakeup.Signal // there may be a record to deliver
	pollWake    wakeup.Signal // the backlogs have shrunk
	admitWake   wakeup.Signal // a partition needs its next round

	polls, commits turn
	lastPoll       time.Time                 // guarded by polls
	metadataLimit  int                       // guarded by commits
	fetched        map[topicPartition]string // the commits' metadata, on its way from one group callback to the next

	mu           sync.Mutex // never held across a request
	partitions   map[topicPartition]*partition
	busy         map[*partition]bool // those with records in flight, also if they were removed
	ready        []*partition        // those that may have a record to deliver, in turn
	alone        *partition          // if set, no other delivers
	idle         bool                // it waits to see if the process dies with no record (poison.go)
	inFlightSize int                 // the sum of the partitions' inFlightSize
	backlogSize  int                 // of all backlogs, as growBacklog counts them
	bufferSize   int                 // the sum of the fetch buffers that are in use
}

func newMember(ctx context.Context, c Config) (*member, error) {
	if err := c.validate(); err != nil {
		return nil, err
	}
	options, err := c.consumerOptions()
	if err != nil {
		return nil, err
	}
	m := &member{
		config: c, options: options, metadataLimit: defaultMetadataLimit,
		errorLog:    &errorLog{group: c.Group, streaks: map[string]streak{}},
		sizer:       &fetchSizer{target: c.readAhead() / 4, responses: map[int32]int{}},
		deliverWake: wakeup.New(), pollWake: wakeup.New(), admitWake: wakeup.New(),
		polls: newTurn(), commits: newTurn(),
		partitions: map[topicPartition]*partition{}, busy: map[*partition]bool{},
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
	m.background.Go(m.admitWhenNeeded)
	m.background.Go(func() {
		for wakeup.Sleep(m.ctx, c.CommitEvery) {
			m.commitAll()
		}
	})
	m.background.Go(func() { m.heartbeatWhileJoining(watch) })
	m.background.Go(func() { m.suspendWhenSilent(watch) })
	return m, nil
}

// OnNewClient implements kgo.HookNewClient. It runs before any of the group's callbacks.
func (m *member) OnNewClient(client *kgo.Client) {
	m.client, m.logger = client, option[kgo.Logger](client, kgo.WithLogger)
	m.sizer.start(client, option[kgo.Decompressor](m.options, kgo.WithDecompressor))
}

// run delivers records until ctx ends, the pipeline wants no more, or the member fails.
func (m *member) run(ctx context.Context, yield func(*kgo.Record) bool) error {
	var polling sync.WaitGroup
	defer polling.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.failed, cancel)()
	polling.Go(func() {
		if err := m.poll(ctx); err != nil && ctx.Err() == nil {
			m.fail(err)
		}
	})
	m.deliver(ctx, yield)
	return m.unreportedFailure()
}

// unreportedFailure returns the member's failure to the first caller that asks.
func (m *member) unreportedFailure() error {
	if m.failed.Err() == nil || !m.reported.CompareAndSwap(false, true) {
		return nil
	}
	return context.Cause(m.failed)
}

// close commits, and leaves the group. No record is in the pipeline any more.
func (m *member) close(ctx context.Context) error {
	err := m.commitAndRemove(ctx, m.withdrawWhere(errReassigned, anyPartition))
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
