package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

type stream = pipeline.Stream[int]

var errSink = errors.New("the sink failed")

// stopKind is how a pipeline is stopped.
type stopKind int

const (
	byCancel stopKind = iota
	byUntil
	bySinkError
	bySinkPanic
)

// pipelineRound is a round that runs a pipeline of one to three steps.
type pipelineRound struct {
	*round
	stopKind stopKind
	cancel   context.CancelFunc
	until    chan struct{}
	stopped  atomic.Bool

	inOrder         bool // every step keeps the order of the items
	newest          int  // of the items delivered
	firstUnfinished int
	chunked         bool // an unfinished item then holds the checkpoint back to the first item of its chunk
}

func (r *round) runPipeline() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	p := &pipelineRound{round: r, stopKind: pick(r.rand, byCancel, byUntil, bySinkError, bySinkPanic), cancel: cancel, until: make(chan struct{}), inOrder: true, firstUnfinished: len(r.seen)}
	for range 1 + r.rand.IntN(3) {
		r.addStep(anyStep).inPipeline = true
	}
	drains := p.stopKind <= byUntil && r.oneIn(3)

	var items stream
	switch r.rand.IntN(8) {
	case 0, 1, 2:
		r.source = newSource(p, drains)
		items = r.source.track(p.read())
	case 3:
		r.source = newSource(p, drains)
		items = r.source.receive()
	case 4:
		dir, err := os.MkdirTemp("", "soak")
		if err != nil {
			r.fault("%w", err)
			return
		}
		defer os.RemoveAll(dir)
		items = p.readFile(dir)
		defer p.auditCheckpoint(dir)
	default:
		items = p.read()
	}
	for _, s := range r.steps {
		items = p.reshape(p.then(items, s))
	}
	letters := newDeadLetters(r)
	if items = items.Until(p.until); r.oneIn(2) {
		items = items.DeadLetters(letters.add)
	} else {
		items = items.DeadLetterBatches(letters.addAll)
	}

	var err error
	r.meddleDuring(8, func() {
		if drains {
			err = items.Ack(pipeline.Acks[int]{Done: p.deliverAll}).Drain(ctx)
		} else {
			err = items.ForEach(ctx, p.sink)
		}
	})
	p.audit(err)
	letters.audit()
}

// read returns the round's items, from a sequence or from the lines of a file.
func (p *pipelineRound) read() stream {
	if !p.oneIn(6) {
		return pipeline.From(func(yield func(int) bool) {
			for item := range p.seen {
				if !yield(p.take(item)) {
					return
				}
			}
		})
	}
	return p.parse(pipeline.Lines(bytes.NewReader(p.text())))
}

func (p *pipelineRound) text() (text []byte) {
	for item := range p.seen {
		text = fmt.Append(text, item, pick(p.rand, "\n", "\r\n", "\n\n"))
	}
	return text
}

// readFile returns the round's items from a file in dir, with a checkpoint.
func (p *pipelineRound) readFile(dir string) stream {
	if err := os.WriteFile(dir+"/items", p.text(), 0o600); err != nil {
		p.fault("%w", err)
	}
	return p.parse(pipeline.ReadFile(dir+"/items", dir+"/checkpoint"))
}

// auditCheckpoint checks that another run would start at the first item that is not finished.
func (p *pipelineRound) auditCheckpoint(dir string) {
	rest, err := pipeline.ReadFile(dir+"/items", dir+"/checkpoint").Collect(context.Background())
	if from, want := len(p.seen)-len(rest), min(p.firstUnfinished, p.taken); err != nil || from > want || (from < want && (!p.chunked || p.unfinished == 0)) {
		p.fault("the checkpoint is at item %d, not %d; the error is %v", from, want, err)
	}
}

func (p *pipelineRound) parse(lines pipeline.Stream[pipeline.Line]) stream {
	return pipeline.Parse(lines, func(line pipeline.Line) ([]int, error) {
		item, err := strconv.Atoi(line.Text)
		return []int{p.take(item)}, err
	})
}

// take counts an item that enters the pipeline, and stops that if it is time.
func (p *pipelineRound) take(item int) int {
	if item != p.taken {
		p.fault("item %d was read in place of item %d", item, p.taken)
	}
	p.taken++
	if item == p.stopAt {
		p.stopped.Store(true)
		switch p.stopKind {
		case byCancel:
			p.cancel()
		case byUntil:
			close(p.until)
		}
	}
	return item
}

// then adds the stage of s. Sometimes that has a fallback, which never fails.
func (p *pipelineRound) then(items stream, s *step) stream {
	if !p.oneIn(6) {
		p.inOrder = p.inOrder && s.config.Ordered
		return pipeline.Then(items, s.stage)
	}
	p.inOrder = false
	echo := func(_ context.Context, item int) (int, error) { return item, nil }
	return pipeline.ThenOr(items, s.stage, stage.Retry(echo, stage.Config[int]{Policy: stage.Policy{Clock: p.clock}}))
}

// reshape may add a step that passes each item on once, or fails it.
func (p *pipelineRound) reshape(items stream) stream {
	half := func(rest int) func(stream) stream {
		return func(s stream) stream { return pipeline.Filter(s, func(item int) bool { return item%2 == rest }) }
	}
	switch p.rand.IntN(8) {
	case 0, 1:
		p.chunked = true
		return pipeline.FlatMap(pipeline.Chunk(items, pipeline.Chunking{Size: 50, Linger: p.hour, Clock: p.clock}), slices.Clone)
	case 2:
		p.inOrder = false
		return pipeline.Fork(items, half(0), half(1))
	case 3:
		return pipeline.Parse(items, func(item int) ([]int, error) {
			if item%1000 == 7 {
				return nil, errFlaky
			}
			return []int{item}, nil
		})
	}
	return items
}

func (p *pipelineRound) sink(_ context.Context, item int) error {
	if p.stopped.Load() {
		switch p.stopKind {
		case bySinkError:
			return errSink
		case bySinkPanic:
			panic(errSink)
		}
	}
	if p.inOrder && item < p.newest {
		p.fault("item %d came after item %d, though every stage is Ordered", item, p.newest)
	}
	p.newest = item
	p.deliver(item)
	return nil
}

// deliverAll is how a round with Drain learns which items have reached the end.
func (p *pipelineRound) deliverAll(_ context.Context, items []int) error {
	for _, item := range items {
		p.deliver(item)
	}
	return nil
}

func (p *pipelineRound) deliver(item int) {
	p.delivered++
	p.seen[item].Add(1)
}

// audit checks that each item that was taken in came out once. err is the sink's.
func (p *pipelineRound) audit(err error) {
	if stop, ok := errors.AsType[*pipeline.Error](err); ok && p.stopped.Load() && (errors.Is(err, errSink) || errors.Is(err, context.Canceled)) {
		p.unfinished = len(stop.Unfinished)
		for _, f := range stop.Unfinished {
			p.seen[f.Item.(int)].Add(1)
			p.firstUnfinished = min(p.firstUnfinished, f.Item.(int))
			if p.source != nil {
				p.source.checkUnfinished(f.Item.(int))
			}
		}
	} else if err != nil {
		p.fault("%w", err)
	}

	superseded, missing, dropped := 0, 0, 0
	for _, s := range p.steps {
		superseded += int(s.stage.Stats().Outcomes[hooks.Superseded])
		p.checkEmpty(s)
	}
	for item := range p.taken {
		switch n := p.seen[item].Load(); {
		case n > 1:
			p.fault("item %d came out %d times", item, n)
		case n == 0 && p.source != nil && p.source.dropped(item):
			dropped++
		case n == 0:
			missing++
		}
	}
	// An item can be superseded and dropped.
	if missing > superseded || superseded > missing+dropped {
		p.fault("%d items did not come out, beside %d that were dropped, and %d were superseded", missing, dropped, superseded)
	}
	if p.source != nil {
		p.source.audit(err != nil)
	}
}
