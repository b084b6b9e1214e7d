package pipeline_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/pipeline"
)

// piece is a value of the property test. It knows what it was made from.
type piece struct {
	serial  int
	from    []*origin // one for each time that a part of it left a source or passed an Ack or a Commit
	origins []*origin // what Failure.Origins should say
	ends    time.Time // when its own context does; zero for never
}

// newest returns the origin that the last Ack or Commit gave p.
func (p piece) newest() *origin { return p.from[len(p.from)-1] }

// origin is what the model knows of a value at a source, an Ack or a Commit.
type origin struct {
	serial     int
	unfinished int  // pieces that were made from it
	running    int  // calls for them
	needsAck   bool // it passed an Ack
	answered   bool // by Done, Return or Save
	done       bool
	mayVanish  bool // a piece may have been superseded, so unfinished can be too high
	mayDrop    bool // a piece has a context of its own
	lease      time.Time
}

// sequence is a partition of a Commit.
type sequence struct {
	values []*origin
	saved  int // how many of them
}

// model counts the unfinished pieces of each value, and notes what breaks a rule.
type model struct {
	mu        sync.Mutex
	serial    int
	origins   []*origin
	sequences []*sequence
	leases    map[time.Time]context.Context
	cancels   []context.CancelFunc
	faults    []string
}

func newModel() *model { return &model{leases: map[time.Time]context.Context{}} }

func (m *model) lock() (unlock func()) {
	m.mu.Lock()
	return m.mu.Unlock
}

func (m *model) check(ok bool, o *origin, fault string) {
	if !ok {
		m.faults = append(m.faults, fmt.Sprintf("%s: %+v", fault, *o))
	}
}

func (m *model) nextSerial() int {
	m.serial++
	return m.serial
}

func (m *model) addOrigin(p piece) piece {
	o := &origin{serial: m.nextSerial(), unfinished: 1, mayDrop: !p.ends.IsZero()}
	m.origins = append(m.origins, o)
	p.from = append(slices.Clip(p.from), o)
	return p
}

func (m *model) newPiece() piece {
	defer m.lock()()
	return m.addOrigin(piece{serial: m.nextSerial()})
}

func (m *model) newSequences(n int) []*sequence {
	for range n {
		m.sequences = append(m.sequences, new(sequence))
	}
	return m.sequences[len(m.sequences)-n:]
}

// track is called before p passes a Commit, with its sequence, or else an Ack.
func (m *model) track(p piece, seq *sequence, lease time.Duration) piece {
	defer m.lock()()
	p = m.addOrigin(p)
	o := p.newest()
	o.needsAck = seq == nil
	if seq != nil {
		seq.values = append(seq.values, o)
	}
	if p.origins == nil {
		p.origins = []*origin{o}
	}
	if lease > 0 && p.serial%3 > 0 {
		o.lease = time.Now().Add(lease)
		if p.ends.IsZero() || o.lease.Before(p.ends) {
			p.ends = o.lease
		}
		for _, from := range p.from {
			from.mayDrop = true
		}
	}
	return p
}

// lease returns the own context of p. Values of one instant share it.
func (m *model) lease(p piece) context.Context {
	defer m.lock()()
	ends := p.newest().lease
	if !ends.IsZero() && m.leases[ends] == nil {
		ctx, cancel := context.WithDeadline(context.Background(), ends)
		m.leases[ends], m.cancels = ctx, append(m.cancels, cancel)
	}
	return m.leases[ends]
}

func (m *model) mayVanish(p piece) piece {
	defer m.lock()()
	for _, o := range p.from {
		o.mayVanish = true
	}
	return p
}

// split replaces p with n pieces.
func (m *model) split(p piece, n int) (parts []piece) {
	defer m.lock()()
	for _, o := range p.from {
		m.check(!o.answered, o, "a piece was still on its way after the answer")
		o.unfinished += n - 1
	}
	for range n {
		p.serial = m.nextSerial()
		parts = append(parts, p)
	}
	return parts
}

func (m *model) join(parts []piece) piece {
	defer m.lock()()
	joined := piece{serial: m.nextSerial(), ends: parts[0].ends}
	for _, p := range parts {
		joined.from = append(joined.from, p.from...)
		for _, o := range p.origins {
			if !slices.Contains(joined.origins, o) {
				joined.origins = append(joined.origins, o)
			}
		}
		if p.ends.IsZero() || !joined.ends.IsZero() && p.ends.After(joined.ends) {
			joined.ends = p.ends
		}
	}
	return joined
}

// call stands for a call that takes some time.
func (m *model) call(takes time.Duration, items ...piece) {
	count := func(change int) {
		defer m.lock()()
		for _, p := range items {
			m.check(change < 0 || p.ends.IsZero() || !time.Now().After(p.ends), p.newest(), "a call began after the context's end")
			for _, o := range p.from {
				m.check(!o.answered, o, "a call ran after the answer")
				o.running += change
			}
		}
	}
	count(1)
	time.Sleep(takes)
	count(-1)
}

// accept stands for a call of the sink or of DeadLetters that returns err.
func (m *model) accept(p piece, takes time.Duration, err error) error {
	m.call(takes, p)
	if err == nil {
		m.split(p, 0)
	}
	return err
}

func (m *model) answer(values []piece, done bool) {
	defer m.lock()()
	for _, p := range values {
		o := p.newest()
		m.check(!o.answered, o, "it was answered twice")
		m.check(o.running == 0, o, "it was answered during a call")
		m.check(done == (o.unfinished == 0) || o.mayVanish, o, "it got the wrong answer")
		o.answered, o.done = true, done
	}
}

func (m *model) save(p piece, seq *sequence) {
	defer m.lock()()
	n := slices.Index(seq.values, p.newest()) + 1
	m.check(n >= seq.saved, p.newest(), "the position moved back")
	for _, o := range seq.values[:n] {
		m.check(o.unfinished == 0 || o.mayVanish, o, "the position passed it")
		o.answered, o.done = true, true
	}
	seq.saved = n
}

func (m *model) checkOrigins(f pipeline.Failure) {
	defer m.lock()()
	var got []*origin
	for _, value := range f.Origins {
		got = append(got, value.(piece).newest())
	}
	p := f.Item.(piece)
	m.check(slices.Equal(got, p.origins), p.newest(), "a failure has the wrong origins")
}

// checkIdle is called when nothing has happened for long, and the input may still be open.
func (m *model) checkIdle() {
	defer m.lock()()
	m.checkAnswers()
	for _, o := range m.origins {
		m.check(o.unfinished == 0 || o.mayVanish || o.mayDrop, o, "it is stuck")
	}
}

func (m *model) checkAnswers() {
	for _, o := range m.origins {
		m.check(o.answered || !o.needsAck, o, "it got no answer")
	}
	for _, seq := range m.sequences {
		if seq.saved < len(seq.values) {
			next := seq.values[seq.saved]
			m.check(next.unfinished > 0, next, "it is finished and was not saved")
		}
	}
}

func (m *model) checkEnd(unfinished []pipeline.Failure) {
	listed := map[*origin]int{}
	for _, f := range unfinished {
		m.checkOrigins(f)
		for _, o := range f.Item.(piece).from {
			listed[o]++
		}
	}
	defer m.lock()()
	m.checkAnswers()
	for _, o := range m.origins {
		mayBeFewer := o.mayVanish || o.mayDrop
		m.check(listed[o] == o.unfinished || mayBeFewer && listed[o] < o.unfinished, o, "the error lists too many or too few of its pieces")
	}
	for o := range listed {
		m.check(!o.done, o, "it is both done and unfinished")
	}
	for _, cancel := range m.cancels {
		cancel()
	}
}
