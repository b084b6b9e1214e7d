package kafkaretry_test

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// realBrokers, if set, is the cluster to test against in place of kfake.
var realBrokers = os.Getenv("KAFKARETRY_BROKERS")

// A rig is a cluster with a topic, a topic for dead letters and a group's name.
type rig struct {
	*testing.T
	setup
	topic, dead, group string

	cluster *kfake.Cluster // nil with a real one
	seeds   []string
	dial    func(context.Context, string, string) (net.Conn, error)
	admin   *kgo.Client
}

type setup struct {
	partitions  int32 // 0 means 1
	brokers     int   // of kfake; 0 means 1
	fake        bool  // the test controls the broker
	virtual     bool  // the test needs virtual time; inside a test, whether it has it
	patient     bool  // much virtual time passes, so the clients and the broker talk less often
	loopback    bool  // the test wants real time and sockets
	protocol    []kgo.Opt
	fakeOptions []kfake.Opt
}

var protocols = map[string][]kgo.Opt{
	"cooperative": nil,
	"eager":       {kgo.Balancers(kgo.RangeBalancer())},
	"KIP-848":     {kgo.ServerSideBalancer()},
}

// withEachProtocol runs test with both kinds of classic rebalance, and with KIP-848.
func withEachProtocol(t *testing.T, s setup, test func(*rig)) {
	t.Parallel()
	for name, opts := range protocols {
		s := s
		s.protocol = opts
		t.Run(name, func(t *testing.T) { withRig(t, s, test) })
	}
}

func withRig(t *testing.T, s setup, test func(*rig)) {
	virtual := haveVirtualTime && realBrokers == "" && !s.loopback
	if s.virtual && !virtual {
		t.Skip("needs kfake and -tags synctests")
	}
	if s.fake && realBrokers != "" {
		t.Skip("needs kfake")
	}
	t.Parallel()
	s.virtual = virtual
	if virtual {
		synctest.Test(t, func(t *testing.T) { test(newRig(t, s)) })
	} else {
		test(newRig(t, s))
	}
}

func newRig(t *testing.T, s setup) *rig {
	name := "kafkaretry-test-" + rand.Text()[:8]
	r := &rig{T: t, setup: s, topic: name, dead: name + ".dead", group: name, dial: new(net.Dialer).DialContext}
	if realBrokers == "" {
		r.startFake()
	} else {
		r.seeds = strings.Split(realBrokers, ",")
	}
	r.admin = r.client()
	r.createTopic(r.topic, max(s.partitions, 1))
	r.createTopic(r.dead, 1)
	return r
}

func (r *rig) startFake() {
	opts := []kfake.Opt{
		kfake.NumBrokers(max(r.brokers, 1)), kfake.GroupMinSessionTimeout(time.Millisecond),
		kfake.BrokerConfigs(map[string]string{"group.consumer.heartbeat.interval.ms": fmt.Sprint(r.heartbeat().Milliseconds())}),
	}
	if r.virtual {
		network := &kfake.VirtualNetwork{}
		ports := []int{9092, 9093, 9094}[:max(r.brokers, 1)]
		r.dial, opts = network.DialContext, append(opts, kfake.ListenFn(network.Listen), kfake.Ports(ports...))
	}
	var err error
	r.cluster, err = kfake.NewCluster(append(opts, r.fakeOptions...)...)
	require.NoError(r, err)
	r.Cleanup(func() {
		r.cluster.Close()
		if r.virtual {
			time.Sleep(time.Hour) // so that the timers of closed clients and brokers run out
		}
	})
	r.seeds = r.cluster.ListenAddrs()
	r.limitMetadata(4096)
}

func (r *rig) heartbeat() time.Duration {
	if r.patient && r.virtual {
		return time.Second
	}
	return 100 * time.Millisecond
}

// limitMetadata makes kfake refuse long commit metadata, as Kafka does.
func (r *rig) limitMetadata(limit int) {
	tooLong := func(request kmsg.Request) bool {
		return slices.ContainsFunc(request.(*kmsg.OffsetCommitRequest).Topics, func(topic kmsg.OffsetCommitRequestTopic) bool {
			return slices.ContainsFunc(topic.Partitions, func(p kmsg.OffsetCommitRequestTopicPartition) bool {
				return p.Metadata != nil && len(*p.Metadata) > limit
			})
		})
	}
	r.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, When: tooLong, Err: kerr.OffsetMetadataTooLarge, Count: -1})
}

// refuse makes kfake answer these requests with err, until the handle is removed.
func (r *rig) refuse(err *kerr.Error, keys ...kmsg.Key) *kfake.FaultHandle {
	return r.cluster.Fault(kfake.Fault{Keys: keys, Err: err, Count: -1})
}

// dropMembers makes kfake tell the members that they are not in the group, and keeps them out.
func (r *rig) dropMembers() {
	r.refuse(kerr.CoordinatorLoadInProgress, kmsg.JoinGroup)
	r.refuse(kerr.UnknownMemberID, kmsg.Heartbeat, kmsg.ConsumerGroupHeartbeat)
}

func (r *rig) options(more ...kgo.Opt) []kgo.Opt {
	return append([]kgo.Opt{kgo.SeedBrokers(r.seeds...), kgo.Dialer(r.dial), kgo.MetadataMinAge(100 * time.Millisecond)}, more...)
}

func (r *rig) client(more ...kgo.Opt) *kgo.Client {
	opts := r.options(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	client, err := kgo.NewClient(append(opts, more...)...)
	require.NoError(r, err)
	r.Cleanup(client.Close)
	return client
}

func (r *rig) createTopic(name string, partitions int32, configs ...kmsg.CreateTopicsRequestTopicConfig) {
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: partitions, ReplicationFactor: -1, Configs: configs}}
	response, err := request.RequestWith(r.Context(), r.admin)
	require.NoError(r, err)
	require.NoError(r, kerr.ErrorForCode(response.Topics[0].ErrorCode))
	if r.cluster == nil {
		r.Cleanup(func() {
			request := kmsg.DeleteTopicsRequest{TimeoutMillis: 10_000, TopicNames: []string{name}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}}
			_, err := request.RequestWith(context.Background(), r.admin)
			require.NoError(r, err)
		})
	}
}

func topicConfig(name, value string) kmsg.CreateTopicsRequestTopicConfig {
	return kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value}
}

// records makes one of each value. The key is what stands before a dot: "a.1" has
// the key "a", and "7" has none.
func (r *rig) records(partition int32, values ...string) (records []*kgo.Record) {
	for _, value := range values {
		record := &kgo.Record{Topic: r.topic, Partition: partition, Value: []byte(value)}
		if key, _, found := strings.Cut(value, "."); found {
			record.Key = []byte(key)
		}
		records = append(records, record)
	}
	return records
}

func (r *rig) produce(partition int32, values ...string) { r.send(r.records(partition, values...)...) }

func (r *rig) send(records ...*kgo.Record) {
	require.NoError(r, r.admin.ProduceSync(r.Context(), records...).FirstErr())
}

// committed returns the group's offset for a partition, or -1, and its metadata.
func (r *rig) committed(partition int32) (offset int64, metadata string) {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group, request.Topics = r.group, []kmsg.OffsetFetchRequestTopic{{Topic: r.topic, Partitions: []int32{partition}}}
	response, err := request.RequestWith(r.Context(), r.admin)
	require.NoError(r, err)
	if len(response.Topics) == 0 || response.Topics[0].Partitions[0].Metadata == nil {
		return -1, ""
	}
	p := response.Topics[0].Partitions[0]
	return p.Offset, *p.Metadata
}

func (r *rig) offset(partition int32) int64 {
	offset, _ := r.committed(partition)
	return offset
}

// awaitOffsets waits until each partition, from 0 on, is committed at its offset.
func (r *rig) awaitOffsets(offsets ...int64) {
	r.Helper()
	for partition, want := range offsets {
		r.await("the commit", func() bool { return r.offset(int32(partition)) == want })
	}
}

func (r *rig) await(what string, happened func() bool) {
	r.Helper()
	for start := time.Now(); !happened(); time.Sleep(20*time.Millisecond + time.Since(start)/100) {
		require.True(r, time.Since(start) < 2*time.Minute && !r.Failed(), "waited in vain for %s", what)
	}
}

// idle lets d pass in virtual time, and only a moment in real time.
func (r *rig) idle(d time.Duration) {
	if !r.virtual {
		d = min(d, 300*time.Millisecond)
	}
	time.Sleep(d)
}

// A link is one client's way to the brokers, which a test can cut.
type link struct {
	dial func(context.Context, string, string) (net.Conn, error)

	mu    sync.Mutex
	cut   bool
	drops func(kmsg.Key) bool // if set, says which requests vanish
	conns []net.Conn
}

func (l *link) option() kgo.Opt {
	return kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := l.dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.cut {
			conn.Close()
			return nil, &net.OpError{Op: "dial", Net: network, Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
		}
		l.conns = append(l.conns, conn)
		return lossyConn{conn, l}, nil
	})
}

type lossyConn struct {
	net.Conn
	link *link
}

func (c lossyConn) Write(request []byte) (int, error) {
	l := c.link
	l.mu.Lock()
	dropping := l.drops != nil && l.drops(kmsg.Key(binary.BigEndian.Uint16(request[4:])))
	l.mu.Unlock()
	if dropping {
		return len(request), nil
	}
	return c.Conn.Write(request)
}

func (l *link) drop(which func(kmsg.Key) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drops = which
}

func (l *link) setCut(cut bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut = cut
	for _, conn := range l.conns {
		conn.Close()
	}
	l.conns = nil
}
