package kafkaretry_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/retrypipe/retrypipe/adapters/kafkaretry"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// letters returns the first n dead letters, and any others that came with them.
func (r *rig) letters(n int) (letters []*kgo.Record) {
	reader := r.client(kgo.ConsumeTopics(r.dead))
	r.await("the dead letters", func() bool {
		letters = append(letters, reader.PollFetches(nil).Records()...) //nolint:staticcheck // A nil context means not to wait.
		return len(letters) >= n
	})
	return letters
}

func headerLines(r *kgo.Record) (lines []string) {
	for _, h := range r.Headers {
		lines = append(lines, h.Key+": "+string(h.Value))
	}
	return lines
}

func refuseAll(context.Context, *kgo.Record) error { return strategy.Permanent(errDown) }

func TestADeadLetterHasTheRecordItsOriginAndTheReason(t *testing.T) {
	withRig(t, setup{partitions: 2}, func(r *rig) {
		stored := time.Now().Add(-time.Minute).Truncate(time.Millisecond)
		r.produce(1, "fine")
		r.send(&kgo.Record{Topic: r.topic, Partition: 1, Key: []byte("k\xff"), Timestamp: stored, Headers: []kgo.RecordHeader{
			{Key: "trace", Value: []byte("x")}, {Key: "trace", Value: []byte("y")}, {Key: "retrypipe-error", Value: []byte("old")},
		}})
		p := r.plan(func(_ context.Context, record *kgo.Record) error {
			if record.Value == nil {
				record.Topic, record.Offset = "altered", 99
				return errors.New("down\r\n\xffé" + strings.Repeat("é", 5000))
			}
			return nil
		})
		p.stage.Policy = stage.Policy{MaxAttempts: 3, Backoff: strategy.Fixed(0)}
		r.start(p)
		r.await("the commit", func() bool { return r.offset(1) == 2 })

		letters := r.letters(1)
		require.Len(r, letters, 1)
		require.Equal(r, "k\xff", string(letters[0].Key))
		require.Nil(r, letters[0].Value, "a tombstone stays one")
		require.Equal(r, []string{
			"trace: x", "trace: y", "Retrypipe-Original-retrypipe-error: old",
			"Retrypipe-Topic: " + r.topic, "Retrypipe-Partition: 1", "Retrypipe-Offset: 1", "Retrypipe-Group: " + r.group,
			"Retrypipe-Time: " + stored.UTC().Format(time.RFC3339Nano), "Retrypipe-Stage: handle",
			"Retrypipe-Error: down  " + strings.Repeat("é", 508), "Retrypipe-Outcome: exhausted", "Retrypipe-Attempts: 3",
		}, headerLines(letters[0]))
	})
}

func TestEachOriginOfEachFailureBecomesALetter(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		r.produce(0, "a b", "c", "d e f")
		words := pipeline.Parse(kafkaretry.Consume(r.plan(nil).Config), func(record *kgo.Record) ([]string, error) {
			return strings.Fields(string(record.Value)), nil
		})
		refuse := stage.Retry(func(context.Context, []string) (int, error) { return 0, strategy.Permanent(errDown) }, stage.Config[[]string]{})
		stop, ended := make(chan struct{}), make(chan error)
		go func() {
			chunks := pipeline.Chunk(words.Until(stop), pipeline.Chunking{Size: 2, Linger: time.Hour})
			ended <- pipeline.Then(chunks, refuse).DeadLetters(kafkaretry.DeadLetters(r.admin, r.dead)).Drain(r.Context())
		}()
		r.awaitOffsets(3)
		close(stop)
		require.NoError(r, <-ended)

		var values []string
		for _, letter := range r.letters(4) {
			values = append(values, string(letter.Value))
		}
		require.Equal(r, []string{"a b", "c", "d e f", "d e f"}, values)
	})
}

func TestARecordWhoseLetterIsRefusedIsNotCommitted(t *testing.T) {
	for name, c := range map[string]struct {
		want  *kerr.Error
		fake  bool
		spoil func(*rig, *plan)
	}{
		"no permission": {kerr.TopicAuthorizationFailed, true, func(r *rig, _ *plan) { r.refuse(kerr.TopicAuthorizationFailed, kmsg.Produce) }},
		"no such topic": {kerr.UnknownTopicOrPartition, false, func(r *rig, p *plan) {
			p.dead = kafkaretry.DeadLetters(r.client(kgo.UnknownTopicRetries(0)), r.dead+".misspelt")
		}},
		"no room for any letter": {kerr.MessageTooLarge, false, func(r *rig, p *plan) {
			r.createTopic(r.dead+".small", 1, topicConfig("max.message.bytes", "100"))
			p.dead = kafkaretry.DeadLetters(r.admin, r.dead+".small")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, setup{fake: c.fake}, func(r *rig) {
				r.produce(0, strings.Repeat("x", 3000))
				p := r.plan(refuseAll)
				c.spoil(r, &p)
				err := r.start(p).wait()
				require.ErrorIs(r, err, c.want)
				require.ErrorContains(r, err, fmt.Sprintf("kafkaretry: the dead letter of offset 0 in partition 0 of topic %q", r.topic))
				require.LessOrEqual(r, r.offset(0), int64(0))
				r.start(r.plan(nil)).awaitResults(1)
			})
		})
	}
}

func TestALetterWaitsForBrokersThatAreAwayButNotPastAStop(t *testing.T) {
	withRig(t, setup{virtual: true}, func(r *rig) {
		network := &link{dial: r.dial}
		p := r.plan(refuseAll)
		p.dead = kafkaretry.DeadLetters(r.client(network.option()), r.dead)
		s := r.start(p)
		r.produce(0, "1")
		r.awaitOffsets(1)

		network.setCut(true)
		r.produce(0, "2")
		r.idle(time.Minute)
		require.EqualValues(r, 1, r.offset(0))
		network.setCut(false)
		r.awaitOffsets(2)

		r.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: r.dead, Err: kerr.RequestTimedOut, Count: -1})
		r.produce(0, "3")
		s.awaitCalls(3)
		r.idle(time.Second)
		s.stop()
		require.EqualValues(r, 2, r.offset(0))
	})
}

func TestALetterThatCouldNotBeTrustedIsAnError(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		good := pipeline.Failure{Stage: "handle", Err: errDown, Origins: []any{r.records(0, "1")[0]}}
		for want, c := range map[string]struct {
			producer *kgo.Client
			topic    string
			failure  pipeline.Failure
		}{
			"producer of DeadLetters is nil":  {nil, r.dead, good},
			"topic of DeadLetters is empty":   {r.admin, "", good},
			"NoAck":                           {r.client(kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite()), r.dead, good},
			"ManualFlushing":                  {r.client(kgo.ManualFlushing()), r.dead, good},
			"TransactionalID":                 {r.client(kgo.TransactionalID(r.topic)), r.dead, good},
			"DefaultProduceTopicAlways":       {r.client(kgo.DefaultProduceTopic(r.topic), kgo.DefaultProduceTopicAlways()), r.dead, good},
			"in its own topic":                {r.admin, r.topic, good},
			`"handle" was made from no Kafka`: {r.admin, r.dead, pipeline.Failure{Stage: "handle", Item: 7, Err: errDown}},
			"was made from a string":          {r.admin, r.dead, pipeline.Failure{Origins: append(good.Origins, "x")}},
		} {
			require.ErrorContains(r, kafkaretry.DeadLetters(c.producer, c.topic)(r.Context(), c.failure), want)
		}
	})
}

func TestTheLetterOfARecordThatIsTooLargeSaysWhereItIs(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		r.produce(0, "k."+strings.Repeat("x", 999_798), "small")
		p := r.plan(refuseAll)
		p.stage.Workers = 1
		r.start(p)
		r.awaitOffsets(2)
		letters := r.letters(2)
		require.Subset(r, headerLines(letters[0]), []string{"Retrypipe-Topic: " + r.topic, "Retrypipe-Offset: 0", "Retrypipe-Omitted: 999801"})
		require.Contains(r, string(letters[0].Value), "offset 0 in partition 0")
		require.Equal(r, "small", string(letters[1].Value))
	})
}

func TestLettersThatAreOnlyTooLargeTogetherStayWhole(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		r.dead += ".small"
		r.createTopic(r.dead, 1, topicConfig("max.message.bytes", "2000"))
		var failures []pipeline.Failure
		for _, record := range r.records(0, strings.Repeat("a", 1200), strings.Repeat("b", 3000), strings.Repeat("c", 1200)) {
			failures = append(failures, pipeline.Failure{Err: errDown, Origins: []any{record}})
		}
		require.NoError(r, kafkaretry.DeadLetterBatches(r.admin, r.dead)(r.Context(), failures))
		var starts []string
		for _, letter := range r.letters(3) {
			starts = append(starts, string(letter.Value[:3]))
		}
		require.ElementsMatch(r, []string{"aaa", "The", "ccc"}, starts)
	})
}

func TestACompactedTopicGetsNoLetter(t *testing.T) {
	for _, policy := range []string{"compact", "compact,delete"} {
		t.Run(policy, func(t *testing.T) {
			withRig(t, setup{fake: true}, func(r *rig) {
				r.dead += ".compacted"
				r.createTopic(r.dead, 1, topicConfig("cleanup.policy", policy))
				r.produce(0, "a.1")
				require.ErrorContains(r, r.start(r.plan(refuseAll)).wait(), "is compacted")
				require.Zero(r, r.offset(0))
				require.Zero(r, r.cluster.PartitionInfo(r.dead, 0).HighWatermark)
			})
		})
	}
}

func TestCompactionIsFoundAfterAnOutageToo(t *testing.T) {
	withRig(t, setup{virtual: true, patient: true}, func(r *rig) {
		r.createTopic(r.dead+".compacted", 1, topicConfig("cleanup.policy", "compact"))
		network := &link{dial: r.dial, cut: true}
		p := r.plan(refuseAll)
		p.dead = kafkaretry.DeadLetters(r.client(network.option()), r.dead+".compacted")
		r.produce(0, "a.1")
		s := r.start(p)
		r.idle(2 * time.Minute)
		network.setCut(false)
		require.ErrorContains(r, s.wait(), "is compacted")
		require.Zero(r, r.offset(0))
	})
}

func TestAProducerThatMayNotReadTheTopicsSettingsWritesLetters(t *testing.T) {
	withRig(t, setup{fake: true}, func(r *rig) {
		refusal := r.refuse(kerr.TopicAuthorizationFailed, kmsg.DescribeConfigs)
		r.produce(0, "1", "2")
		r.start(r.plan(refuseAll))
		r.awaitOffsets(2)
		require.Equal(r, 1, refusal.Hits())
	})
}

func TestALetterThatFails20ReplaysHasItsFirstOriginAndItsLast(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		record := r.records(0, "1")[0]
		for replay := range 21 {
			f := pipeline.Failure{Stage: "handle", Err: fmt.Errorf("failure %d", replay), Origins: []any{record}}
			require.NoError(r, kafkaretry.DeadLetters(r.admin, r.dead)(r.Context(), f))
			record = r.letters(replay + 1)[replay]
			record.Topic = "replayed"
		}
		require.Len(r, record.Headers, 18)
		require.Subset(r, headerLines(record), []string{
			"Retrypipe-Original-Retrypipe-Topic: " + r.topic, "Retrypipe-Original-Retrypipe-Error: failure 0",
			"Retrypipe-Topic: replayed", "Retrypipe-Error: failure 20",
		})
	})
}

func TestAPatternThatMatchesTheLettersTopicDoesNotDeliverThem(t *testing.T) {
	withEachProtocol(t, setup{}, func(r *rig) {
		r.produce(0, "bad")
		run := func(group, pattern string, call handler) *service {
			p := r.plan(call, kgo.ConsumeRegex())
			p.Group, p.Topics = group, []string{pattern}
			return r.start(p)
		}
		first := run(r.group, r.topic+".*", refuseAll)
		letter := r.letters(1)[0]
		other := run(r.group+".other", r.topic+".*", nil)
		letter.Topic, letter.Value = r.topic, []byte("sent back")
		r.send(letter)
		r.letters(2)
		replay := run(r.group+".replay", r.topic+`\.dead`, nil)
		replay.awaitResults(2)
		other.awaitResults(2)

		other.stop()
		replay.stop()

		r.send(&kgo.Record{Topic: r.dead, Value: []byte("of a deleted topic"), Headers: []kgo.RecordHeader{
			{Key: kafkaretry.HeaderTopic, Value: []byte("deleted")}, {Key: kafkaretry.HeaderGroup, Value: []byte(r.group)},
		}})
		r.topic = r.dead
		r.awaitOffsets(3)
		for _, s := range []*service{first, other, replay} {
			require.Equal(r, []string{"bad", "sent back"}, slices.Sorted(slices.Values(s.calls())))
		}
	})
}
