// Package door is package port under its former names.
package door

import (
	"context"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/port"
	"github.com/retrypipe/retrypipe/stage"
)

type (
	Tag               = port.Tag
	Info              = port.Info
	Door[In, Out any] = port.Port[In, Result[In, Out]]
	Step              = stage.State
	Cause             uint8
)

const Running, Waiting, Done = stage.Running, stage.Waiting, stage.Done

const (
	NotCanceled Cause = iota
	Stopped
	Withdrawn
	ContextEnded
)

type Result[In, Out any] struct {
	Input    In
	Value    Out
	Err      error
	Attempts int
	Outcome  hooks.Outcome
	Cause    Cause
}

type Options[In any] struct {
	Tagged, Indexed, DefaultBreaker, Shed, Park bool
	Context                                     func(Tag) context.Context
	MaxHold                                     time.Duration
	Journal                                     Journal[In]
	OnRoom                                      func()
}

type Journal[In any] interface {
	Resume(item In, tag Tag) Progress
	Save(ctx context.Context, item In, tag Tag, s Status) error
}

type Status struct {
	Step     Step
	Progress Progress
	Outcome  hooks.Outcome
	Cause    Cause
	Err      error
	Held     bool
}

type Progress struct {
	Attempts, Probes      int
	Running, Counted      bool
	Began, Due, NotBefore time.Time
	Previous              time.Duration
}

func causeOf(o hooks.Outcome, err error) Cause {
	switch {
	case o != hooks.Canceled:
		return NotCanceled
	case port.Stopped(o, err):
		return Stopped
	case port.OwnContextEnded(o, err):
		return ContextEnded
	}
	return Withdrawn
}

type tagged[In any] struct {
	journal Journal[In]
	tag     Tag
}

func (t *tagged[In]) Resume(item In) stage.Progress {
	p := t.journal.Resume(item, t.tag)
	return stage.Progress{Attempts: p.Attempts, Probes: p.Probes, Running: p.Running, Began: p.Began, Due: p.Due, NotBefore: p.NotBefore, Previous: p.Previous}
}

func (t *tagged[In]) Save(ctx context.Context, s stage.Status[In]) error {
	p := s.Progress
	return t.journal.Save(ctx, s.Input, t.tag, Status{s.State, Progress{p.Attempts, p.Probes, p.Running, false, p.Began, p.Due, p.NotBefore, p.Previous}, s.Outcome, causeOf(s.Outcome, s.Err), s.Err, s.Hold == stage.HeldByBreaker})
}

type door[In, Out any] struct {
	port.Port[In, stage.Result[In, Out]]
	journal Journal[In]
	tags    sync.Map
	results []Result[In, Out]
}

func (d *door[In, Out]) Send(item In, tag Tag) bool {
	if d.journal != nil {
		t := &tagged[In]{d.journal, tag}
		d.tags.Store(tag, t)
		tag = t
	}
	return d.Port.Send(item, tag)
}

func (d *door[In, Out]) inner(tag Tag) Tag     { t, _ := d.tags.Load(tag); return t }
func (d *door[In, Out]) Recall(tag Tag) bool   { return d.Port.Recall(d.inner(tag)) }
func (d *door[In, Out]) Cancel(tag Tag) bool   { return d.Port.Cancel(d.inner(tag)) }
func (d *door[In, Out]) RetryNow(tag Tag) bool { return d.Port.RetryNow(d.inner(tag)) }

func (d *door[In, Out]) Receive() ([]Result[In, Out], []Tag) {
	clear(d.results)
	d.results = d.results[:0]
	results, tags := d.Port.Receive()
	for i, r := range results {
		d.results = append(d.results, Result[In, Out]{r.Input, r.Value, r.Err, r.Attempts, r.Outcome, causeOf(r.Outcome, r.Err)})
		if d.journal != nil {
			t := tags[i].(*tagged[In])
			d.tags.CompareAndDelete(t.tag, t)
			tags[i] = t.tag
		}
	}
	clear(results)
	return d.results, tags
}

func Open[In, Out any](ctx context.Context, s *stage.Stage[In, Out], o Options[In]) (Door[In, Out], error) {
	p, err := port.Open(ctx, s, port.Options{
		Tagged: o.Tagged || o.Journal != nil, Indexed: o.Indexed, TagsAreJournals: o.Journal != nil, Context: o.Context,
		DefaultBreaker: o.DefaultBreaker, MaxHold: o.MaxHold, Shed: o.Shed, Park: o.Park, OnRoom: o.OnRoom,
	})
	if err != nil {
		return nil, err
	}
	return &door[In, Out]{Port: p, journal: o.Journal}, nil
}

func InfoOf[In, Out any](s *stage.Stage[In, Out]) Info { return port.InfoOf(s) }
