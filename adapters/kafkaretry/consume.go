package kafkaretry

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/retrypipe/retrypipe/pipeline"
)

// Consume returns the records of c.Topics that are assigned to this member of
// c.Group. Each run of the stream makes a client and joins the group. Before the
// sink returns, it commits, leaves the group and closes the client.
//
// The stream has no end of its own. Cancel the sink's context to stop at once, or
// use [pipeline.Stream.Until] to finish the records that were delivered.
func Consume(c Config) pipeline.Stream[*kgo.Record] {
	s := &source{config: c.withDefaults()}
	acks := pipeline.Acks[*kgo.Record]{Done: s.done, Return: s.giveBack, Context: recordContext, Close: s.close}
	// MaxBytes needs no MaxWeight step, since the member counts each partition's bytes anyway.
	return pipeline.Generate(s.run).Ack(acks)
}

// source connects a stream's callbacks with the member of the current run.
type source struct {
	config Config
	member atomic.Pointer[member] // nil between runs

	mu   sync.Mutex
	runs int // that have begun and are not closed; all but the first were refused
}

func (s *source) run(ctx context.Context, yield func(*kgo.Record) bool) error {
	s.mu.Lock()
	s.runs++
	refused := s.runs > 1
	s.mu.Unlock()
	if refused {
		return named(errors.New("this stream is already running; call Consume once for each member, or use pipeline.Fork"))
	}

	m, err := newMember(ctx, s.config)
	if err != nil {
		return named(err)
	}
	s.member.Store(m)
	return named(m.run(ctx, yield))
}

func (s *source) done(_ context.Context, records []*kgo.Record) error {
	m := s.member.Load()
	m.settle(records, true)
	return named(m.unreportedFailure())
}

func (s *source) giveBack(_ context.Context, records []*kgo.Record) error {
	s.member.Load().settle(records, false)
	return nil
}

func recordContext(r *kgo.Record) context.Context { return entryOf(r).callContext() }

func (s *source) close(ctx context.Context) error {
	var m *member
	s.mu.Lock()
	s.runs = max(s.runs-1, 0)
	if s.runs == 0 {
		m = s.member.Swap(nil)
	}
	s.mu.Unlock()
	if m == nil {
		return nil
	}
	return named(m.close(ctx))
}

// named puts the package's name before err, if there is one.
func named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("kafkaretry: %w", err)
}
