package natsretry_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/natsretry"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func TestADeadLetterHasTheBodyTheHeadersAndTheReason(t *testing.T) {
	r := newRig(t)
	r.publishMsg(nats.Header{
		"Trace": {"x", "y"}, jetstream.MsgIDHeader: {"order-7"}, jetstream.ExpectedStreamHeader: {"WORK"}, natsretry.HeaderError: {"old"},
	}, []byte("body"))
	r.run(func(context.Context, jetstream.Msg) error {
		return errors.New("down\r\nNats-Rollup: all\r\n\r\n\x00\xffé")
	}, config(settings{Key: keyOf, Breaker: stage.NoBreaker, Policy: stage.Policy{MaxAttempts: 3, Backoff: strategy.Fixed(0)}}))
	r.drained()

	letters := r.dead()
	require.Len(t, letters, 1)
	require.Equal(t, "body", string(letters[0].Data))
	got := letters[0].Header
	stored, err := time.Parse(time.RFC3339, got.Get(natsretry.HeaderTime))
	require.NoError(t, err)
	require.Equal(t, nats.Header{
		"Trace":                          {"x", "y"},
		"Retrypipe-Original-Nats-Msg-Id": {"order-7"},
		"Retrypipe-Original-Nats-Expected-Stream": {"WORK"},
		"Retrypipe-Original-Retrypipe-Error":      {"old"},
		"Nats-Msg-Id":                             {fmt.Sprint("WORK workers 1 ", stored.UnixNano())},
		"Retrypipe-Stream":                        {"WORK"},
		"Retrypipe-Consumer":                      {"workers"},
		"Retrypipe-Subject":                       {"work.a"},
		"Retrypipe-Sequence":                      {"1"},
		"Retrypipe-Time":                          got[natsretry.HeaderTime],
		"Retrypipe-Error":                         {"down  Nats-Rollup: all     é"},
		"Retrypipe-Outcome":                       {"exhausted"},
		"Retrypipe-Attempts":                      {"3"},
		"Retrypipe-Deliveries":                    {"1"},
	}, got)
}

func TestAPanicIsADeadLetter(t *testing.T) {
	r := newRig(t)
	r.publish("call1", "group1", "fine1")
	r.run(func(_ context.Context, m jetstream.Msg) error {
		if m.Subject() == "work.call" {
			panic("in the call")
		}
		return nil
	}, config(settings{Group: stage.Grouping[jetstream.Msg]{Of: func(m jetstream.Msg) string {
		if m.Subject() == "work.group" {
			panic("in the group")
		}
		return ""
	}}}))
	r.drained()
	var reasons []string
	for _, m := range r.dead() {
		reasons = append(reasons, m.Header.Get(natsretry.HeaderOutcome)+": "+m.Header.Get(natsretry.HeaderError))
	}
	require.ElementsMatch(t, []string{"panicked: panic: in the call", "panicked: panic: in the group"}, reasons)
}

// rejoin undoes HeaderPart and HeaderInlined, as a reader of the docs would.
func rejoin(t testing.TB, parts []*jetstream.RawStreamMsg) (inlined string, body []byte) {
	for i, part := range parts {
		if len(parts) > 1 {
			require.Equal(t, fmt.Sprintf("%d/%d", i+1, len(parts)), part.Header.Get(natsretry.HeaderPart))
		}
		body = append(body, part.Data...)
	}
	size, _ := strconv.Atoi(parts[0].Header.Get(natsretry.HeaderInlined))
	return string(body[:size]), body[size:]
}

func pattern(size int) []byte {
	period := []byte(strings.Join(numbered("", 1000), ",")) // so that a part out of place shows
	return bytes.Repeat(period, size/len(period)+1)[:size]
}

func TestAMessageNearTheSizeLimitIsNotLost(t *testing.T) {
	t.Parallel()
	const traceSize = len("NATS/1.0\r\nTrace: \r\n\r\n")
	for name, tc := range map[string]struct {
		payload, stream, trace, body int // sizes
		parts                        int
		inlined                      bool
	}{
		"fits":                           {trace: 1, body: 1<<20 - 2000, parts: 1},
		"at the limit":                   {trace: 1, body: 1<<20 - traceSize - 1, parts: 2},
		"a small server":                 {payload: 1024, trace: 1, body: 1000, parts: 3},
		"a smaller stream":               {stream: 4096, trace: 1, body: 10_000, parts: 4},
		"the largest headers":            {trace: 1<<16 - 1 - traceSize, body: 5, parts: 1, inlined: true},
		"headers that leave little room": {stream: 4096, trace: 3000, body: 100_000, parts: 34, inlined: true},
		"nothing but a header":           {payload: 4096, trace: 4096 - traceSize, parts: 2, inlined: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRigWith(t, &server.Options{MaxPayload: int32(tc.payload)}, jetstream.MemoryStorage)
			r.stream(jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead"}, MaxMsgSize: int32(tc.stream)})
			trace := string(pattern(tc.trace))
			r.publishMsg(nats.Header{"Trace": {trace}}, pattern(tc.body))
			r.run(func(context.Context, jetstream.Msg) error {
				return strategy.Permanent(errors.New(strings.Repeat("long ", 1<<20)))
			}, config(settings{Key: keyOf}))
			r.drained()

			parts := r.dead()
			require.Len(t, parts, tc.parts)
			inlined, body := rejoin(t, parts)
			require.True(t, bytes.Equal(pattern(tc.body), body))
			if tc.inlined {
				require.Equal(t, "Trace: "+trace+"\r\n", inlined)
			} else {
				require.Equal(t, trace, parts[0].Header.Get("Trace"))
			}
		})
	}
}

func TestAHeaderThatOnlyAnotherClientCanSendIsKept(t *testing.T) {
	r := newRig(t)
	r.publishRaw("NATS/1.0\r\ncafé(1): yes\r\n\r\n", "body")
	r.run(refuse, config(settings{}))
	r.drained()
	inlined, body := rejoin(t, r.dead())
	require.Equal(t, "café(1): yes\r\n", inlined)
	require.Equal(t, "body", string(body))
}

func TestAMessageWhoseDeadLetterFailsIsNotAcknowledged(t *testing.T) {
	t.Parallel()
	for want, breakDead := range map[string]func(*rig){
		"no stream stores it": func(r *rig) { require.NoError(r, r.js.DeleteStream(r.Context(), "DEAD")) },
		"maximum bytes exceeded": func(r *rig) {
			r.stream(jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead"}, MaxBytes: 10, Discard: jetstream.DiscardNew})
		},
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t)
			w := r.run(refuse, config(settings{}))
			r.unacknowledged(0)
			breakDead(r)
			r.publish("a1")
			require.ErrorContains(t, w.ended(), `message 1 cannot be published to DeadSubject "dead": `)
			require.ErrorContains(t, w.ended(), want)

			r.stream(jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead"}})
			r.run(refuse, config(settings{}))
			r.drained()
			require.Len(t, r.dead(), 1)
		})
	}
}

func TestADeadLetterWaitsOutALostConnection(t *testing.T) {
	r := newRig(t)
	network := r.wire()
	r.publish("a1")
	w := r.runOn(r.connect(network.url), func(context.Context, jetstream.Msg) error {
		network.connectTo("")
		return errRefused
	}, config(settings{}))
	w.awaitCalls(1)
	time.Sleep(2500 * time.Millisecond) // The first request times out.
	r.unacknowledged(1)
	network.connectTo(r.server.Addr().String())
	r.drained()
	require.Len(t, r.dead(), 1)
}

func TestADeadLetterPublishedAgainIsStoredOnceAndNoOtherIsMistakenForIt(t *testing.T) {
	r := newRig(t)
	publish := func() {
		r.publishMsg(nil, []byte("same"))
		r.publishMsg(nil, []byte("same"))
		r.publishMsg(nil, pattern(1<<20))
	}
	failAll := func(consumer, reason string) {
		c := config(settings{})
		c.Consumer = consumer
		w := r.run(func(context.Context, jetstream.Msg) error { return strategy.Permanent(errors.New(reason)) }, c)
		r.await(consumer, idle)
		w.stop()
		// The next consumer of that name starts over, as if the acknowledgements were lost.
		require.NoError(t, r.js.DeleteConsumer(t.Context(), "WORK", consumer))
	}
	publish()
	failAll("workers", "short")
	failAll("workers", strings.Repeat("long", 100))
	require.Len(t, r.dead(), 4)

	failAll("others", "another consumer")
	require.Len(t, r.dead(), 8)

	require.NoError(t, r.js.DeleteStream(t.Context(), "WORK"))
	r.stream(jetstream.StreamConfig{Name: "WORK", Subjects: []string{"work.>"}})
	publish()
	failAll("workers", "the same sequence numbers")
	require.Len(t, r.dead(), 12)
}

func TestADeadStreamThatWouldDropLettersIsRefusedByTheSettingsName(t *testing.T) {
	type stream = jetstream.StreamConfig
	r := newRig(t)
	for _, tc := range []struct {
		dead stream
		want string // empty if the stream keeps its letters
	}{
		{stream{MaxMsgsPerSubject: 1}, "MaxMsgsPerSubject"},
		{stream{MaxMsgsPerSubject: 64, Discard: jetstream.DiscardNew}, "MaxMsgsPerSubject"},
		{stream{MaxMsgs: 3}, "MaxMsgs"},
		{stream{MaxBytes: 1 << 20}, "MaxBytes"},
		{stream{MaxAge: time.Second}, "MaxAge"},
		{stream{MaxMsgSize: 300}, "MaxMsgSize"},
		{stream{Sealed: true}, "Sealed"},
		{stream{AllowMsgCounter: true}, "AllowMsgCounter"},
		{stream{MaxMsgsPerSubject: 64, Discard: jetstream.DiscardNew, DiscardNewPerSubject: true}, ""},
		{stream{MaxMsgs: 3, MaxBytes: 1 << 20, Discard: jetstream.DiscardNew}, ""},
		{stream{MaxAge: 7 * 24 * time.Hour, Retention: jetstream.WorkQueuePolicy}, ""},
	} {
		require.NoError(t, r.js.DeleteStream(t.Context(), "DEAD"))
		tc.dead.Name, tc.dead.Subjects = "DEAD", []string{"dead"}
		if tc.dead.Sealed { // Only an update can seal.
			r.stream(stream{Name: "DEAD", Subjects: []string{"dead"}})
		}
		r.stream(tc.dead)
		w := r.run(refuse, config(settings{}))
		if tc.want != "" {
			require.ErrorContains(t, w.ended(), `its stream "DEAD" has `+tc.want+" ")
			continue
		}
		r.publish("a1")
		r.drained()
		w.stop()
		require.Len(t, r.dead(), 1)
	}
}

func TestADeadStreamThatIsChangedToDropLettersEndsTheRun(t *testing.T) {
	r := newRig(t)
	w := r.run(refuse, config(settings{}))
	r.publish("a1")
	r.drained()
	r.stream(jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead"}, MaxMsgsPerSubject: 1})
	time.Sleep(time.Second) // The settings are trusted for that long.
	r.publish("a2")
	require.ErrorContains(t, w.ended(), "MaxMsgsPerSubject")
	require.Equal(t, "a1", string(r.dead()[0].Data))
	r.unacknowledged(1)
}

func TestADeadStreamThatARestartWouldEmptyIsRefusedIfTheMessagesAreOnDisk(t *testing.T) {
	r := newRigOnDisk(t)
	r.publish("a1")
	for want, dead := range map[string]jetstream.StreamConfig{
		"MemoryStorage": {Storage: jetstream.MemoryStorage}, "PersistMode": {PersistMode: jetstream.AsyncPersistMode},
	} {
		require.NoError(t, r.js.DeleteStream(t.Context(), "DEAD"))
		dead.Name, dead.Subjects = "DEAD", []string{"dead"}
		_, err := r.js.CreateStream(t.Context(), dead)
		require.NoError(t, err)
		require.ErrorContains(t, r.run(refuse, config(settings{})).ended(), want)
		require.ErrorContains(t, r.consume(refuse, source(false), settings{}).ended(), want)
		require.Zero(t, r.deadCount())
		require.Zero(t, r.unacknowledged(1).AckFloor.Stream)
	}
}

func TestALetterThatFailsTwentyReplaysKeepsItsFirstOriginAndItsLast(t *testing.T) {
	r := newRig(t)
	r.publishMsg(nats.Header{"Trace": {"x"}}, []byte("body"))
	r.run(func(context.Context, jetstream.Msg) error {
		return strategy.Permanent(errors.New(strings.Repeat("long ", 1000)))
	}, config(settings{}))
	var letter *jetstream.RawStreamMsg
	for replays := range 21 {
		if letter != nil {
			r.publishMsg(letter.Header, letter.Data)
		}
		r.eventually("it has failed", func() bool { return r.deadCount() > replays })
		var err error
		letter, err = r.deadStream().GetLastMsgForSubject(t.Context(), "dead")
		require.NoError(t, err)
	}
	require.Equal(t, "21", letter.Header.Get(natsretry.HeaderSequence))
	require.Equal(t, "1", letter.Header.Get(natsretry.OriginalPrefix+natsretry.HeaderSequence))
	require.Equal(t, "x", letter.Header.Get("Trace"))
	require.Less(t, (&nats.Msg{Header: letter.Header}).Size(), 3000)
}

func TestASubjectThatIsLongerThanALetterMayBeStopsNothing(t *testing.T) {
	r := newRig(t)
	r.stream(jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead"}, MaxMsgSize: 1024})
	_, err := r.js.Publish(t.Context(), "work."+strings.Repeat("x", 2000), pattern(500))
	require.NoError(t, err)
	r.consume(refuse, source(false), settings{})
	r.drained()
	_, body := rejoin(t, r.dead())
	require.Equal(t, pattern(500), body)
	require.Equal(t, "1", r.dead()[0].Header.Get(natsretry.HeaderSequence))
}
