package natsretry_test

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/natsretry"
	"github.com/retrypipe/retrypipe/stage"
)

type journal struct{ stage.Journal[jetstream.Msg] }

func TestBadSettingsAreRefusedByNameAndCreateNothing(t *testing.T) {
	r := newRig(t)
	r.stream(jetstream.StreamConfig{Name: "MUTE", Subjects: []string{"mute"}, NoAck: true})
	r.stream(jetstream.StreamConfig{Name: "UNREAD", Subjects: []string{"unread"}, Retention: jetstream.InterestPolicy})
	for want, change := range map[string]func(*natsretry.Config){
		"Stream is empty":                           func(c *natsretry.Config) { c.Stream = "" },
		`of stream "LOST": nats: API error`:         func(c *natsretry.Config) { c.Stream = "LOST" },
		"Consumer is empty":                         func(c *natsretry.Config) { c.Consumer = "" },
		"invalid consumer name":                     func(c *natsretry.Config) { c.Consumer = "a.b" },
		`DeadSubject is ""`:                         func(c *natsretry.Config) { c.DeadSubject = "" },
		`DeadSubject is "dead.*"; it must be`:       func(c *natsretry.Config) { c.DeadSubject = "dead.*" },
		`"nowhere": no stream stores it`:            func(c *natsretry.Config) { c.DeadSubject = "nowhere" },
		`"work.dead", which feeds this same`:        func(c *natsretry.Config) { c.DeadSubject = "work.dead" },
		`"MUTE" has NoAck`:                          func(c *natsretry.Config) { c.DeadSubject = "mute" },
		`"UNREAD" has the Retention InterestPolicy`: func(c *natsretry.Config) { c.DeadSubject = "unread" },
		"AckWait is -1s":                            func(c *natsretry.Config) { c.AckWait = -time.Second },
		"MaxDeliveries is -1":                       func(c *natsretry.Config) { c.MaxDeliveries = -1 },
		"MaxBytes is -1":                            func(c *natsretry.Config) { c.MaxBytes = -1 },
		"Workers is -1":                             func(c *natsretry.Config) { c.Stage.Workers = -1 },
		"MaxPending is 2000000":                     func(c *natsretry.Config) { c.Stage.MaxPending = 2_000_000 },
		"Stage.Ordered":                             func(c *natsretry.Config) { c.Stage.Ordered = true },
		"Stage.Journal":                             func(c *natsretry.Config) { c.Stage.Journal = journal{} },
	} {
		c := config(settings{})
		change(&c)
		require.ErrorContains(t, r.run(succeed, c).ended(), want)
	}
	require.ErrorContains(t, natsretry.Run(t.Context(), r.js, nil, config(settings{})), "fn is nil")
	require.ErrorContains(t, natsretry.Run(t.Context(), nil, succeed, config(settings{})), "js is nil")
	_, err := r.js.Consumer(t.Context(), "WORK", "workers")
	require.ErrorIs(t, err, jetstream.ErrConsumerNotFound)
}

func TestAConsumerThatCannotWorkIsRefusedByTheFieldsName(t *testing.T) {
	type consumer = jetstream.ConsumerConfig
	pinned := func(c consumer) consumer {
		c.PriorityPolicy, c.PriorityGroups = jetstream.PriorityPolicyPinned, []string{"g"}
		return c
	}
	r := newRig(t)
	for _, tc := range []struct {
		has  consumer
		ours natsretry.Config
		want string
	}{
		{has: consumer{BackOff: []time.Duration{time.Second}}, want: "its BackOff is [1s]"},
		{has: consumer{MaxDeliver: 3}, want: "its MaxDeliver is 3"},
		{has: consumer{AckPolicy: jetstream.AckAllPolicy}, want: "its AckPolicy is AckAll"},
		{has: consumer{AckPolicy: jetstream.AckNonePolicy}, want: "its AckPolicy is AckNone"},
		{has: consumer{HeadersOnly: true}, want: "its HeadersOnly"},
		{has: consumer{AckWait: time.Millisecond}, want: "its AckWait is 1ms"},
		{has: pinned(consumer{}), want: "PriorityPolicy"},
		{consumer{}, natsretry.Config{Stage: settings{MaxPending: 1001}}, "its MaxAckPending is 1000"},
		{consumer{}, natsretry.Config{AckWait: time.Hour}, "its AckWait is 30s"},
		{consumer{FilterSubject: "work.a"}, natsretry.Config{Filter: []string{"work.b"}}, `its FilterSubjects are ["work.a"]`},
		{consumer{}, natsretry.Config{Stage: settings{Key: keyOf}}, "Stage.Key is set, but its PriorityPolicy"},
		{pinned(consumer{MaxAckPending: -1}), natsretry.Config{Stage: settings{Key: keyOf}}, "its MaxAckPending is -1"},
		{pinned(consumer{PinnedTTL: time.Millisecond}), natsretry.Config{Stage: settings{Key: keyOf}}, "its PinnedTTL is 1ms"},
	} {
		r.consumer(tc.has)
		tc.ours.Stream, tc.ours.Consumer, tc.ours.DeadSubject = "WORK", "workers", "dead"
		require.ErrorContains(t, r.run(succeed, tc.ours).ended(), tc.want)
		require.NoError(t, r.js.DeleteConsumer(t.Context(), "WORK", "workers"))
	}

	_, err := r.js.CreatePushConsumer(t.Context(), "WORK", consumer{Durable: "workers", DeliverSubject: "push"})
	require.NoError(t, err)
	require.ErrorIs(t, r.run(succeed, config(settings{})).ended(), jetstream.ErrNotPullConsumer)
}

func TestTheLimitsOfAConsumerOrAStreamAreKept(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]func(*rig){
		"consumer": func(r *rig) {
			r.consumer(jetstream.ConsumerConfig{
				AckWait: time.Hour, MaxAckPending: 5, MaxRequestBatch: 2, MaxRequestExpires: 50 * time.Millisecond, MaxRequestMaxBytes: 1000,
			})
		},
		"stream": func(r *rig) {
			r.stream(jetstream.StreamConfig{
				Name: "WORK", Subjects: []string{"work.>"}, ConsumerLimits: jetstream.StreamConsumerLimits{MaxAckPending: 5},
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			limit(r)
			r.publish(numbered("a", 100)...)
			w := r.run(succeed, config(settings{Workers: 8}))
			require.Equal(t, 5, r.drained().Config.MaxAckPending)
			require.ElementsMatch(t, numbered("a", 100), w.called())
		})
	}
}

func TestADeadSubjectThatComesBackIsRefusedAndOneThatDoesNotIsTaken(t *testing.T) {
	t.Parallel()
	type stream = jetstream.StreamConfig
	type transform = jetstream.SubjectTransformConfig
	source := func(s jetstream.StreamSource) stream {
		s.Name = "DEAD"
		return stream{Sources: []*jetstream.StreamSource{&s}}
	}
	for name, tc := range map[string]struct {
		work, dead stream
		subject    string
		filter     []string
		loops      bool
	}{
		"filtered out": {subject: "work.dead", filter: []string{"work.a", "work.*.b"}},
		"filtered in":  {subject: "work.dead.b", filter: []string{"work.a", "work.*.b"}, loops: true},
		"transformed in": {
			work:    stream{SubjectTransform: &transform{Source: "work.dead.*", Destination: "work.a.{{wildcard(1)}}"}},
			subject: "work.dead.b", filter: []string{"work.a.*"}, loops: true,
		},
		"sourced":      {work: source(jetstream.StreamSource{}), subject: "dead", loops: true},
		"not sourced":  {work: source(jetstream.StreamSource{FilterSubject: "other"}), subject: "dead"},
		"republished":  {dead: stream{RePublish: &jetstream.RePublish{Source: "dead", Destination: "work.a"}}, subject: "dead", loops: true},
		"only watched": {dead: stream{RePublish: &jetstream.RePublish{Source: "dead", Destination: "alerts"}}, subject: "dead"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			tc.work.Name, tc.work.Subjects = "WORK", []string{"work.>"}
			tc.dead.Name, tc.dead.Subjects = "DEAD", []string{"dead", "other"}
			r.stream(tc.dead)
			r.stream(tc.work)
			r.publish("a1")
			c := config(settings{})
			c.DeadSubject, c.Filter = tc.subject, tc.filter
			if w := r.run(refuse, c); tc.loops {
				require.ErrorContains(t, w.ended(), "feeds this same consumer")
			} else {
				require.EqualValues(t, 1, r.drained().Delivered.Consumer)
			}
		})
	}
}

func TestWhatCannotBeRiddenOutEndsTheRunWithItsCause(t *testing.T) {
	t.Parallel()
	for want, happen := range map[string]func(*worker) error{
		"consumer not found": func(w *worker) error { return w.js.DeleteConsumer(w.Context(), "WORK", "workers") },
		"it was deleted":     func(w *worker) error { return w.js.DeleteStream(w.Context(), "WORK") },
		"connection closed":  func(w *worker) error { w.conn.Close(); return nil },
		"it was changed: its MaxDeliver is 1": func(w *worker) error {
			w.consumer(jetstream.ConsumerConfig{AckWait: time.Second, MaxDeliver: 1})
			return nil
		},
	} {
		for name, maxPending := range map[string]int{"fetching": 10, "full": 1} {
			t.Run(want+" while "+name, func(t *testing.T) {
				r := newRig(t)
				r.publish("a1")
				c := config(settings{MaxPending: maxPending, Policy: every(time.Hour)})
				c.AckWait = time.Second
				w := r.run(fail, c)
				w.awaitCalls(1)
				require.NoError(t, happen(w))
				require.ErrorContains(t, w.ended(), want)
			})
		}
	}
}

func TestAContextThatIsDoneIsAStopAndNoError(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.NoError(t, natsretry.Run(ctx, r.js, succeed, config(settings{})))
}

func TestARunThatStartsDuringAnOutageWaitsForItsEnd(t *testing.T) {
	r := newRig(t)
	network := r.wire()
	js := r.connect(network.url)
	network.connectTo("")
	w := r.runOn(js, succeed, config(settings{}))
	time.Sleep(5500 * time.Millisecond) // The first try times out.
	network.connectTo(r.server.Addr().String())
	r.publish("a1")
	w.awaitCalls(1)
}

func TestAServerThatIsTooOldIsRefusedWithTheVersionNeededBeforeAnythingIsMade(t *testing.T) {
	t.Parallel()
	// Each pair keeps the length of what the server sends.
	version := func(v string) []string { return []string{server.VERSION, v, `"_nats.ver"`, `"_nats.xxx"`} }
	for name, tc := range map[string]struct {
		says   []string
		key    func(jetstream.Msg) string
		filter []string
		want   string
	}{
		"Key":             {says: version("2.10.9"), key: keyOf, want: "Stage.Key needs NATS server 2.11 or later, and the server is 2.10.9"},
		"several filters": {says: version("2.9.25"), filter: []string{"work.a", "work.b"}, want: "needs NATS server 2.10 or later"},
		"a new leaf node": {says: version(server.VERSION), key: keyOf, want: "Stage.Key needs NATS server 2.11 or later"},
		"one filter":      {says: version("2.9.25"), filter: []string{"work.a"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			network := r.wire()
			network.rewrite(tc.says...)
			c := config(settings{Key: tc.key})
			c.Filter = tc.filter
			r.publish("a1")
			w := r.runOn(r.connect(network.url), succeed, c)
			if tc.want == "" {
				require.Equal(t, "work.a", r.drained().Config.FilterSubject, "an old server knows no other field")
				return
			}
			require.ErrorContains(t, w.ended(), tc.want)
			_, err := r.js.Consumer(t.Context(), "WORK", "workers")
			require.ErrorIs(t, err, jetstream.ErrConsumerNotFound)
		})
	}
}

func TestAConsumerThatIsMadeButCannotBeUsedIsNotLeftBehind(t *testing.T) {
	r := newRig(t)
	r.stream(jetstream.StreamConfig{
		Name: "WORK", Subjects: []string{"work.>"}, ConsumerLimits: jetstream.StreamConsumerLimits{MaxAckPending: 5},
	})
	require.ErrorContains(t, r.run(succeed, config(settings{MaxPending: 6})).ended(), "its MaxAckPending is 5")
	_, err := r.js.Consumer(t.Context(), "WORK", "workers")
	require.ErrorIs(t, err, jetstream.ErrConsumerNotFound)
}
