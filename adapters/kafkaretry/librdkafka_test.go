//go:build unix

package kafkaretry_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/retrypipe/retrypipe/adapters/kafkaretry"
)

// A pythonProcess runs testdata/librdkafka.py until the test ends.
type pythonProcess struct {
	mu    sync.Mutex
	lines []pythonLine
}

type pythonLine struct {
	Brokers  []string
	Assigned int
	Value    string
	Headers  map[string]string
}

func startPython(t *testing.T, args ...string) *pythonProcess {
	python := cmp.Or(os.Getenv("RETRYPIPE_KAFKA_PYTHON"), "python3")
	if err := exec.CommandContext(t.Context(), python, "-c", "import confluent_kafka").Run(); err != nil {
		const how = "install python-confluent-kafka, and set RETRYPIPE_KAFKA_PYTHON to its Python"
		require.Empty(t, os.Getenv("RETRYPIPE_NO_SKIP"), "%s: %v", how, err)
		t.Skipf("%s: %v", how, err)
	}
	command := exec.CommandContext(context.WithoutCancel(t.Context()), python, append([]string{"testdata/librdkafka.py"}, args...)...)
	command.Stderr = t.Output()
	stdin, err := command.StdinPipe()
	require.NoError(t, err)
	stdout, err := command.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, command.Start())

	p := &pythonProcess{}
	var reading sync.WaitGroup
	reading.Go(func() {
		for decoder := json.NewDecoder(stdout); decoder.More(); {
			var line pythonLine
			if !assert.NoError(t, decoder.Decode(&line)) {
				return
			}
			p.mu.Lock()
			p.lines = append(p.lines, line)
			p.mu.Unlock()
		}
	})
	t.Cleanup(func() {
		stdin.Close()
		reading.Wait()
		assert.NoError(t, command.Wait())
	})
	return p
}

func (p *pythonProcess) output() []pythonLine {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.lines)
}

func (p *pythonProcess) records() []pythonLine {
	return slices.DeleteFunc(p.output(), func(line pythonLine) bool { return line.Value == "" })
}

func (p *pythonProcess) values() (values []string) {
	for _, line := range p.records() {
		values = append(values, line.Value)
	}
	return values
}

// slowLeader lets the other member's SyncGroup arrive first. The mock refuses one that follows the leader's.
type slowLeader struct{}

func (slowLeader) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, _ kgo.BrokerE2E) {
	if kmsg.Key(key) == kmsg.JoinGroup {
		time.Sleep(200 * time.Millisecond)
	}
}

// The cluster and the other client here share no code with franz-go.
func TestLibrdkafkaSharesAGroupTakesItOverAndReadsTheLetters(t *testing.T) {
	t.Parallel()
	var both sync.WaitGroup // They mostly wait, so they take one of the parallel tests' places together.
	for strategy, balancer := range map[string]kgo.GroupBalancer{"range": kgo.RangeBalancer(), "cooperative-sticky": kgo.CooperativeStickyBalancer()} {
		both.Go(func() { t.Run(strategy, func(t *testing.T) { shareWithLibrdkafka(t, strategy, balancer) }) })
	}
	both.Wait()
}

func shareWithLibrdkafka(t *testing.T, strategy string, balancer kgo.GroupBalancer) {
	r := &rig{T: t, topic: "orders", dead: "orders.dead", group: "payments", dial: new(net.Dialer).DialContext}
	cluster := startPython(t, "cluster", r.topic, r.dead)
	r.await("the mock cluster", func() bool { return len(cluster.output()) > 0 })
	r.seeds = cluster.output()[0].Brokers
	versions := kgo.MaxVersions(kversion.V2_3_0()) // With later ones, franz-go cannot read the mock's answers.
	r.admin = r.client(versions)
	inEach := func(format string) (values []string) {
		for partition := range int32(4) {
			values = append(values, fmt.Sprintf(format, partition))
			r.produce(partition, values[partition])
		}
		return values
	}

	inEach("done%d")
	bad := inEach("bad%d")
	p := r.plan(func(ctx context.Context, record *kgo.Record) error {
		switch value := string(record.Value); {
		case strings.HasPrefix(value, "bad"):
			return refuseAll(ctx, record)
		case strings.HasPrefix(value, "stuck"):
			return errDown
		}
		return nil
	}, versions, kgo.Balancers(balancer), kgo.WithHooks(slowLeader{}), kgo.SessionTimeout(3*time.Second))
	ours := r.start(p)
	letters := startPython(t, "consume", r.seeds[0], "readers", r.dead, strategy)
	r.awaitOffsets(2, 2, 2, 2)

	theirs := startPython(t, "consume", r.seeds[0], r.group, r.topic, strategy)
	r.await("their half", func() bool {
		return slices.ContainsFunc(theirs.output(), func(line pythonLine) bool { return line.Assigned == 2 })
	})
	shared := inEach("shared%d")
	r.awaitOffsets(3, 3, 3, 3)
	ours.awaitResults(6)
	require.ElementsMatch(t, shared, append(ours.results()[4:], theirs.values()...))

	// Our commits now have metadata, which the other client must ignore.
	rest := append(inEach("stuck%d"), inEach("later%d")...)
	ours.awaitResults(8)
	r.await("their commits, which the mock refuses in a rebalance", func() bool {
		return r.offset(0)+r.offset(1)+r.offset(2)+r.offset(3) == 3+3+5+5
	})
	ours.stop()
	r.awaitOffsets(5, 5, 5, 5)
	require.ElementsMatch(t, rest, theirs.values()[2:])

	r.await("the letters", func() bool { return len(letters.records()) >= 4 })
	require.ElementsMatch(t, bad, letters.values())
	for _, letter := range letters.records() {
		require.Subset(t, letter.Headers, map[string]string{
			kafkaretry.HeaderTopic: "orders", kafkaretry.HeaderPartition: strings.TrimPrefix(letter.Value, "bad"),
			kafkaretry.HeaderOffset: "1", kafkaretry.HeaderGroup: "payments", kafkaretry.HeaderError: "down",
		})
	}
}
