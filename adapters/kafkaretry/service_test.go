package kafkaretry_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/retrypipe/retrypipe/adapters/kafkaretry"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

type handler = func(context.Context, *kgo.Record) error

// A plan describes a member's pipeline: the source, one stage, dead letters and a sink.
type plan struct {
	kafkaretry.Config
	stage stage.Config[*kgo.Record]
	call  handler // nil succeeds
	sink  handler // nil succeeds
	dead  func(context.Context, pipeline.Failure) error
}

// plan returns one that keeps keys in order, and retries a failure after an hour.
func (r *rig) plan(call handler, opts ...kgo.Opt) plan {
	pace := []kgo.Opt{kgo.HeartbeatInterval(r.heartbeat())}
	if r.patient && r.virtual {
		pace = append(pace, kgo.FetchMaxWait(5*time.Second), kgo.MetadataMinAge(5*time.Second))
	}
	opts = slices.Concat(r.protocol, pace, opts)
	return plan{
		Config: kafkaretry.Config{Client: r.options(opts...), Group: r.group, Topics: []string{r.topic}, CommitEvery: r.heartbeat() / 2},
		stage: stage.Config[*kgo.Record]{
			Name: "handle", Workers: 8, Breaker: stage.NoBreaker, Key: func(r *kgo.Record) string { return string(r.Key) },
			Policy: stage.Policy{MaxAttempts: stage.Unlimited, Backoff: strategy.Fixed(time.Hour)},
		},
		call: call,
		dead: kafkaretry.DeadLetters(r.admin, r.dead),
	}
}

// A service is a plan that is running.
type service struct {
	*rig
	cancel context.CancelFunc
	finish chan struct{} // for Until
	ended  chan struct{}
	err    error

	mu             sync.Mutex
	called, landed []string // the records' values
}

func (r *rig) start(p plan) *service {
	ctx, cancel := context.WithCancel(context.Background())
	s := &service{rig: r, cancel: cancel, finish: make(chan struct{}), ended: make(chan struct{})}
	noting := func(list *[]string, fn handler) handler {
		return func(ctx context.Context, record *kgo.Record) error {
			s.mu.Lock()
			*list = append(*list, string(record.Value))
			s.mu.Unlock()
			if fn == nil {
				return nil
			}
			return fn(ctx, record)
		}
	}
	call := noting(&s.called, p.call)
	handle := stage.Retry(func(ctx context.Context, record *kgo.Record) (*kgo.Record, error) { return record, call(ctx, record) }, p.stage)
	go func() {
		defer close(s.ended)
		s.err = pipeline.Then(kafkaretry.Consume(p.Config).Until(s.finish), handle).DeadLetters(p.dead).ForEach(ctx, noting(&s.landed, p.sink))
	}()
	r.Cleanup(func() {
		cancel()
		<-s.ended
	})
	return s
}

func (s *service) calls() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.called)
}

func (s *service) results() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.landed)
}

func (s *service) awaitCalls(n int)   { s.Helper(); s.awaitLength(&s.called, n) }
func (s *service) awaitResults(n int) { s.Helper(); s.awaitLength(&s.landed, n) }

func (s *service) awaitLength(list *[]string, n int) {
	s.Helper()
	s.await(fmt.Sprint(n, " records"), func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		if len(*list) < n {
			s.requireRunning()
		}
		return len(*list) >= n
	})
}

func (s *service) hasEnded() bool {
	select {
	case <-s.ended:
		return true
	default:
		return false
	}
}

func (s *service) requireRunning() {
	s.Helper()
	if s.hasEnded() {
		require.Fail(s, "the pipeline has ended", "%v", s.err)
	}
}

// wait returns the pipeline's error, once it has ended.
func (s *service) wait() error {
	s.Helper()
	s.await("the pipeline's end", s.hasEnded)
	return s.err
}

// stop cancels the pipeline, which must have nothing else to report.
func (s *service) stop() {
	s.Helper()
	s.cancel()
	require.ErrorIs(s, s.wait(), context.Canceled)
	require.NotContains(s, s.err.Error(), "kafkaretry")
}

var errDown = errors.New("down")

func failAll(context.Context, *kgo.Record) error { return errDown }

// failing fails the records with these values.
func failing(values ...string) handler {
	return func(_ context.Context, r *kgo.Record) error {
		if slices.Contains(values, string(r.Value)) {
			return errDown
		}
		return nil
	}
}

// numbered returns n values: the format with 0, 1 and so on.
func numbered(format string, n int) []string {
	values := make([]string, n)
	for i := range values {
		values[i] = fmt.Sprintf(format, i)
	}
	return values
}
