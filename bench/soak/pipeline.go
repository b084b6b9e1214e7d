package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

type stream = pipeline.Stream[int]

var errSink = errors.New("the sink failed")

// The ways in which a pipeline is stopped, once the round's context has ended.
const (
	byCancel = iota
	byUntil
	bySinkError
	bySinkPanic
)

// pipelineRound is a round that runs a pipeline of one to three steps.
type pipelineRound struct {
	*round
	stopKind int
	drains   bool // it ends in Drain, where items come out late
	inOrder  bool // every step keeps the order of the items
	chunked  bool // the items of a chunk then finish together
	taken    int
	newest   int // of the items delivered

	letterFile bytes.Buffer
	letters    map[string][]int // the items in that file, by step
}

func (r *round) runPipeline() {
	p := &pipelineRound{round: r, stopKind: r.rand.IntN(bySinkPanic + 1), inOrder: true, letters: map[string][]int{}}
	p.drains = p.stopKind <= byUntil && r.oneIn(3)
	for range 1 + r.rand.IntN(3) {
		r.addStep(anyStep).inPipeline = true
	}

	var items stream
	goroutines := 8
	switch r.rand.IntN(9) {
	case 0, 1, 2:
		items = newSource(p).track(p.read())
	case 3, 4:
		items, goroutines = newSource(p).receive(), goroutines+mostQueueCalls
	case 5:
		dir, err := os.MkdirTemp("", "soak")
		must(err)
		defer os.RemoveAll(dir)
		must(os.WriteFile(dir+"/items", p.text(), 0o600))
		file := pipeline.ReadFile(dir+"/items", dir+"/checkpoint")
		items = p.parse(file)
		defer p.auditCheckpoint(file)
	default:
		items = p.read()
	}
	for _, s := range r.steps {
		items = p.reshape(p.then(items, s))
	}
	ctx := context.WithoutCancel(r.ctx)
	switch p.stopKind {
	case byCancel:
		ctx = r.ctx
	case byUntil:
		items = items.Until(r.ctx.Done())
	}
	items = p.withDeadLetters(items)

	defer r.startMeddling(goroutines)()
	if p.drains {
		p.audit(items.Ack(pipeline.Acks[int]{Done: forEach(p.deliver)}).Drain(ctx))
	} else {
		p.audit(items.ForEach(ctx, p.sink))
	}
}

// forEach makes a function for batches from one for a single value.
func forEach[T any](f func(context.Context, T) error) func(context.Context, []T) error {
	return func(ctx context.Context, values []T) (err error) {
		for _, value := range values {
			err = cmp.Or(err, f(ctx, value))
		}
		return err
	}
}

// read returns the round's items, from a sequence or from lines of text.
func (p *pipelineRound) read() stream {
	if p.oneIn(6) {
		return p.parse(pipeline.Lines(bytes.NewReader(p.text())))
	}
	return pipeline.From(func(yield func(int) bool) {
		for wanted := true; wanted && p.taken < len(p.places); {
			wanted = yield(p.takeNext())
		}
	})
}

func (p *pipelineRound) takeNext() int {
	p.move(p.taken, outside, inside)
	p.taken++
	return p.taken - 1
}

func (p *pipelineRound) text() (text []byte) {
	for item := range p.places {
		text = fmt.Append(text, item, pick(p.rand, "\n", "\r\n", "\n\n"))
	}
	return text
}

func (p *pipelineRound) parse(lines pipeline.Stream[pipeline.Line]) stream {
	return pipeline.Map(lines, func(line pipeline.Line) int {
		if line.Text != strconv.Itoa(p.taken) {
			p.fault("%q was read in place of item %d", line.Text, p.taken)
		}
		return p.takeNext()
	})
}

// auditCheckpoint checks that another run would start at the first item that is not finished, or at its chunk.
func (p *pipelineRound) auditCheckpoint(file pipeline.Stream[pipeline.Line]) {
	want := 0
	for want < p.taken && p.places[want].Load() != unfinished {
		want++
	}
	rest, err := file.Collect(context.Background())
	if from := len(p.places) - len(rest); err != nil || from > want || (from < want && (!p.chunked || want == p.taken)) {
		p.fault("the checkpoint is at item %d, not %d; the error is %v", from, want, err)
	}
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
	case 4:
		return pipeline.PerRun(func() stream { return items })
	}
	return items
}

// withDeadLetters adds the step that takes the failures. In some rounds that writes them to a file.
func (p *pipelineRound) withDeadLetters(items stream) stream {
	if p.source != nil && p.source.hasDead && !p.chunked && p.oneIn(2) { // Dead hears of only one failure in a chunk.
		return items
	}
	writes := p.oneIn(3) && len(p.places) <= smallRound // JSON would take most of a large round's time.
	write := pipeline.WriteFailures(&p.letterFile)
	add := func(ctx context.Context, f pipeline.Failure) error {
		item := f.Item.(int)
		if (p.source != nil) != slices.Contains(f.Origins, f.Item) {
			p.fault("the origins of item %d are %v", item, f.Origins)
		}
		p.move(item, inside, dead)
		if !writes {
			return nil
		}
		p.letters[f.Stage] = append(p.letters[f.Stage], item)
		return write(ctx, f)
	}
	if p.oneIn(2) {
		return items.DeadLetters(add)
	}
	return items.DeadLetterBatches(forEach(add))
}

func (p *pipelineRound) sink(ctx context.Context, item int) error {
	switch {
	case p.stopKind == bySinkError && p.ctx.Err() != nil:
		return errSink
	case p.stopKind == bySinkPanic && p.ctx.Err() != nil:
		panic(errSink)
	case p.inOrder && item < p.newest:
		p.fault("item %d came after item %d, though every stage is Ordered", item, p.newest)
	}
	p.newest = item
	return p.deliver(ctx, item)
}

func (p *pipelineRound) deliver(_ context.Context, item int) error {
	p.move(item, inside, delivered)
	return nil
}

// audit accounts for the items that are still inside when the sink has returned err.
func (p *pipelineRound) audit(err error) {
	if stop, ok := errors.AsType[*pipeline.Error](err); ok && p.ctx.Err() != nil && (errors.Is(err, errSink) || errors.Is(err, context.Canceled)) {
		for _, f := range stop.Unfinished {
			p.move(f.Item.(int), inside, unfinished)
		}
	} else if err != nil {
		p.fault("%w", err)
	}

	superseded, missing, dropped := p.outcomes(hooks.Superseded), 0, 0
	for item := range p.taken {
		switch {
		case !p.places[item].CompareAndSwap(inside, skipped):
		case p.source != nil && p.source.dropped(item):
			dropped++
		default:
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
	for step, want := range p.letters {
		got, err := pipeline.Replay[int](bytes.NewReader(p.letterFile.Bytes()), step).Collect(context.Background())
		if err != nil || !slices.Equal(got, want) {
			p.fault("the replay of %s differs: %d items for %d, and the error %v", step, len(got), len(want), err)
		}
	}
}
