package kafkaretry_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/retrypipe/retrypipe/adapters/kafkaretry"
)

func TestItCarriesOnWhenTheLeaderAndTheCoordinatorMove(t *testing.T) {
	withEachProtocol(t, setup{fake: true, partitions: 2, brokers: 3}, func(r *rig) {
		s := r.start(r.plan(nil))
		for round := range int64(3) {
			r.produce(0, fmt.Sprint("a.", round))
			r.produce(1, fmt.Sprint("b.", round))
			r.awaitOffsets(round+1, round+1)
			for partition := range int32(2) {
				require.NoError(r, r.cluster.MoveTopicPartition(r.topic, partition, (r.cluster.LeaderFor(r.topic, partition)+1)%3))
			}
			for before := r.cluster.CoordinatorFor(r.group); r.cluster.CoordinatorFor(r.group) == before; {
				r.cluster.RehashCoordinators()
			}
		}
		s.stop()
		// Records may repeat: kfake forgets a leader epoch that has no later record,
		// which the client takes for a loss of data, so it goes back.
		for _, key := range []string{"a", "b"} {
			calls := slices.DeleteFunc(s.calls(), func(value string) bool { return !strings.HasPrefix(value, key) })
			require.Subset(r, calls, numbered(key+".%d", 3))
			require.Equal(r, key+".2", calls[len(calls)-1])
		}
	})
}

func TestItCarriesOnWhenAllBrokersAreAwayForAWhile(t *testing.T) {
	for _, outage := range []time.Duration{time.Minute, 20 * time.Minute} {
		t.Run(outage.String(), func(t *testing.T) {
			withEachProtocol(t, setup{patient: true, virtual: outage > time.Minute}, func(r *rig) {
				r.produce(0, "a.1")
				network := &link{dial: r.dial}
				s := r.start(r.plan(nil, network.option()))
				s.awaitResults(1)
				network.setCut(true)
				r.produce(0, "a.2")
				r.idle(outage)
				s.requireRunning()
				network.setCut(false)
				r.awaitOffsets(2)
				s.stop()
			})
		})
	}
}

func TestAStopEndsSoonWhileTheBrokersAreAway(t *testing.T) {
	withEachProtocol(t, setup{patient: true, virtual: true}, func(r *rig) {
		r.produce(0, "a.1")
		network := &link{dial: r.dial}
		p := r.plan(nil, network.option())
		p.CommitEvery = time.Hour
		s := r.start(p)
		s.awaitResults(1)
		network.setCut(true)
		stopped := time.Now()
		s.cancel()
		require.ErrorContains(r, s.wait(), "finished records will come again")
		require.Less(r, time.Since(stopped), 16*time.Second)
	})
}

func TestAWrongTopicIsAnError(t *testing.T) {
	withEachProtocol(t, setup{}, func(r *rig) {
		p := r.plan(nil)
		p.Topics = append(p.Topics, "kafkaretry-test-misspelt")
		err := r.start(p).wait()
		require.ErrorContains(r, err, `kafkaretry: cannot read topic "kafkaretry-test-misspelt"`)
		require.ErrorIs(r, err, kerr.UnknownTopicOrPartition)
	})
}

func TestATopicThatIsCreatedAsTheMemberStartsIsRead(t *testing.T) {
	withEachProtocol(t, setup{virtual: true}, func(r *rig) {
		r.topic += ".new"
		s := r.start(r.plan(nil))
		time.Sleep(time.Second)
		r.createTopic(r.topic, 1)
		r.produce(0, "1")
		s.awaitResults(1)
	})
}

func TestTopicsMayBePatterns(t *testing.T) {
	withEachProtocol(t, setup{}, func(r *rig) {
		r.produce(0, "1")
		p := r.plan(nil, kgo.ConsumeRegex())
		p.Topics = []string{"^" + r.topic + "$"}
		r.start(p)
		r.awaitOffsets(1)
	})
}

func TestADeletedTopicIsAnError(t *testing.T) {
	for _, createdAgain := range []bool{false, true} {
		t.Run(fmt.Sprint("created again: ", createdAgain), func(t *testing.T) {
			withEachProtocol(t, setup{patient: true, fake: true, virtual: true}, func(r *rig) {
				r.produce(0, "1")
				s := r.start(r.plan(nil))
				r.awaitOffsets(1)
				require.NoError(r, r.cluster.DeleteTopic(r.topic))
				if createdAgain {
					r.createTopic(r.topic, 1)
					require.NoError(r, r.client().ProduceSync(r.Context(), r.records(0, "2")...).FirstErr())
				}
				time.Sleep(10 * time.Minute)
				if len(s.results()) < 2 {
					require.ErrorContains(r, s.wait(), fmt.Sprintf("topic %q: UNKNOWN_TOPIC", r.topic))
				}
			})
		})
	}
}

func TestATopicThatIsUnknownForAMomentIsNoError(t *testing.T) {
	withRig(t, setup{patient: true, fake: true, virtual: true}, func(r *rig) {
		s := r.start(r.plan(nil))
		for round := range 3 {
			r.produce(0, "1")
			s.awaitResults(round + 1)
			refusal := r.refuse(kerr.UnknownTopicOrPartition, kmsg.Fetch)
			time.Sleep(20 * time.Second)
			refusal.Remove()
			time.Sleep(time.Minute)
		}
		s.stop()
	})
}

func TestAMissingPermissionIsAnError(t *testing.T) {
	for name, c := range map[string]struct {
		err  *kerr.Error
		keys []kmsg.Key
	}{
		"to describe": {kerr.TopicAuthorizationFailed, []kmsg.Key{kmsg.Metadata}},
		"to read":     {kerr.TopicAuthorizationFailed, []kmsg.Key{kmsg.Fetch}},
		"to join":     {kerr.GroupAuthorizationFailed, []kmsg.Key{kmsg.JoinGroup, kmsg.ConsumerGroupHeartbeat}},
		"to commit":   {kerr.GroupAuthorizationFailed, []kmsg.Key{kmsg.OffsetCommit}},
	} {
		t.Run(name, func(t *testing.T) {
			withEachProtocol(t, setup{fake: true}, func(r *rig) {
				r.produce(0, "1")
				r.refuse(c.err, c.keys...)
				err := r.start(r.plan(nil)).wait()
				require.ErrorIs(r, err, c.err)
				require.ErrorContains(r, err, r.topic) // also the group's name
			})
		})
	}
}

func TestACommitThatIsRefusedAfterTheSourceHasEndedStopsThePipeline(t *testing.T) {
	withRig(t, setup{patient: true, fake: true, virtual: true}, func(r *rig) {
		r.produce(0, "0", "1", "2")
		s := r.start(r.plan(func(_ context.Context, record *kgo.Record) error {
			time.Sleep(time.Duration(record.Offset) * 10 * time.Second)
			return failing("0")(r.Context(), record)
		}))
		r.awaitOffsets(0)
		close(s.finish)
		r.refuse(kerr.GroupAuthorizationFailed, kmsg.OffsetCommit)
		require.ErrorIs(r, s.wait(), kerr.GroupAuthorizationFailed) // and not after the first record's hour
	})
}

func TestAWrongPasswordIsAnError(t *testing.T) {
	t.Parallel()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.EnableSASL(), kfake.Superuser("PLAIN", "admin", "right"), kfake.SeedTopics(1, "orders"))
	require.NoError(t, err)
	defer cluster.Close()
	err = kafkaretry.Consume(kafkaretry.Config{Group: "payments", Topics: []string{"orders"}, Client: []kgo.Opt{
		kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.SASL(plain.Auth{User: "admin", Pass: "wrong"}.AsMechanism()), kgo.RequestRetries(0),
	}}).Drain(t.Context())
	require.ErrorContains(t, err, "kafkaretry: cannot connect to the brokers")
}

func TestBrokersThatCannotBeReachedAtTheStartAreAnError(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		network := &link{dial: r.dial, cut: true}
		require.ErrorContains(r, r.start(r.plan(nil, network.option())).wait(), "kafkaretry: cannot connect to the brokers")
	})
}

type recordPool struct{}

func (recordPool) GetRecords(n int) []kgo.Record { return make([]kgo.Record, n) }
func (recordPool) PutRecords([]kgo.Record)       {}

func TestBadSettingsAreRefusedByName(t *testing.T) {
	withOption := func(opt kgo.Opt) func(*kafkaretry.Config) {
		return func(c *kafkaretry.Config) { c.Client = append(c.Client, opt) }
	}
	withRig(t, setup{}, func(r *rig) {
		for want, spoil := range map[string]func(*kafkaretry.Config){
			"Group is empty":                   func(c *kafkaretry.Config) { c.Group = "" },
			"Topics is empty":                  func(c *kafkaretry.Config) { c.Topics = nil },
			`Topics is ["a" ""]`:               func(c *kafkaretry.Config) { c.Topics = []string{"a", ""} },
			"CommitEvery is -1s":               func(c *kafkaretry.Config) { c.CommitEvery = -time.Second },
			"MaxBytes is -1":                   func(c *kafkaretry.Config) { c.MaxBytes = -1 },
			"MaxRecords is -1":                 func(c *kafkaretry.Config) { c.MaxRecords = -1 },
			"Client has a nil option":          withOption(nil),
			`Client has ConsumerGroup("x")`:    withOption(kgo.ConsumerGroup("x")),
			`Client has ConsumeTopics(["x"])`:  withOption(kgo.ConsumeTopics("x")),
			"Client has BlockRebalanceOnPoll":  withOption(kgo.BlockRebalanceOnPoll()),
			"Client has WithPools":             withOption(kgo.WithPools(recordPool{})),
			"Client: cannot both disable auto": withOption(kgo.AutoCommitMarks()),
			"Client: ":                         withOption(kgo.SeedBrokers()),
		} {
			c := r.plan(nil).Config
			spoil(&c)
			require.ErrorContains(r, kafkaretry.Consume(c).Drain(r.Context()), "kafkaretry: "+want)
		}
	})
}

func TestAStreamRunsAgainButNotTwiceAtOnce(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		records := kafkaretry.Consume(r.plan(nil).Config)
		for round := range int64(2) {
			r.produce(0, "1")
			stop := make(chan struct{})
			require.NoError(r, records.Until(stop).ForEach(r.Context(), func(ctx context.Context, record *kgo.Record) error {
				require.Equal(r, round, record.Offset)
				require.ErrorContains(r, records.Drain(ctx), "already running")
				ended := make(chan struct{})
				close(ended)
				require.NoError(r, records.Until(ended).Drain(ctx)) // This run closes without having opened.
				require.NoError(r, ctx.Err())
				close(stop)
				return nil
			}))
			require.Equal(r, round+1, r.offset(0))
		}
	})
}

type spanKey struct{}

type tracingHook struct{}

func (tracingHook) OnFetchRecordBuffered(r *kgo.Record) {
	r.Context = context.WithValue(context.Background(), spanKey{}, r.Offset)
}

func TestACallGetsTheValuesThatAClientHookGaveItsRecord(t *testing.T) {
	withRig(t, setup{}, func(r *rig) {
		r.produce(0, "1", "2")
		r.start(r.plan(func(ctx context.Context, record *kgo.Record) error {
			if ctx.Value(spanKey{}) != record.Offset || record.Context.Value(spanKey{}) != record.Offset {
				r.Errorf("offset %d has the span %v", record.Offset, ctx.Value(spanKey{}))
			}
			return nil
		}, kgo.WithHooks(tracingHook{})))
		r.awaitOffsets(2)
	})
}

func TestATopicOfAPatternThatIsMadeAgainIsReadFromItsStartOrIsAnError(t *testing.T) {
	for _, gap := range []time.Duration{0, 3 * time.Second, 12 * time.Second, 20 * time.Second, 5 * time.Minute} {
		t.Run(gap.String(), func(t *testing.T) {
			withEachProtocol(t, setup{patient: true, fake: true, virtual: true}, func(r *rig) {
				r.produce(0, "old", "stuck")
				p := r.plan(failing("stuck"), kgo.ConsumeRegex(), kgo.MetadataMaxAge(30*time.Second))
				p.Topics = []string{"^" + r.topic + "$"}
				s := r.start(p)
				r.awaitOffsets(1)
				require.NoError(r, r.cluster.DeleteTopic(r.topic))
				time.Sleep(gap)
				r.createTopic(r.topic, 1)
				require.NoError(r, r.client().ProduceSync(r.Context(), r.records(0, "new.1", "new.2")...).FirstErr())
				time.Sleep(3 * time.Minute)
				if s.hasEnded() {
					require.Less(r, gap, time.Minute, "a pattern's topic may be deleted")
					require.ErrorContains(r, s.err, fmt.Sprintf("topic %q: UNKNOWN_TOPIC", r.topic))
					s = r.start(p)
					s.awaitResults(2)
				}
				require.Subset(r, s.results(), []string{"new.1", "new.2"})
			})
		})
	}
}

// warnings keeps what slog writes.
type warnings struct {
	mu   sync.Mutex
	text strings.Builder
}

func (w *warnings) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.Write(line)
}

// about returns the lines that name the rig's topic or group.
func (w *warnings) about(r *rig) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Join(slices.DeleteFunc(strings.Split(w.text.String(), "\n"), func(line string) bool { return !strings.Contains(line, r.group) }), "\n")
}

var logged = &warnings{}

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.NewTextHandler(logged, nil)))
	m.Run()
}

func TestATemporaryErrorThatLastsIsLogged(t *testing.T) {
	for want, spoil := range map[string]func(*rig, *link){
		"a commit failed":    func(r *rig, _ *link) { r.refuse(kerr.UnknownServerError, kmsg.OffsetCommit) },
		"polls keep failing": func(r *rig, _ *link) { r.refuse(kerr.KafkaStorageError, kmsg.Fetch) },
		"cannot connect to":  func(_ *rig, network *link) { network.setCut(true) },
		"have not confirmed a dead letter": func(r *rig, _ *link) {
			r.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: r.dead, Err: kerr.NotEnoughReplicas, Count: -1})
		},
	} {
		t.Run(want, func(t *testing.T) {
			withRig(t, setup{patient: true, fake: true, virtual: true}, func(r *rig) {
				network := &link{dial: r.dial}
				s := r.start(r.plan(refuseAll, network.option()))
				r.awaitOffsets(0)
				spoil(r, network)
				r.produce(0, "1")
				time.Sleep(50 * time.Second)
				require.Empty(r, logged.about(r))
				time.Sleep(100 * time.Second)
				require.Contains(r, logged.about(r), want)
				require.LessOrEqual(r, strings.Count(logged.about(r), want), 2)
				s.requireRunning()
			})
		})
	}
}
