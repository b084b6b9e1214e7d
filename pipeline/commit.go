package pipeline

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/alarm"
	"github.com/retrypipe/retrypipe/internal/guard"
	"github.com/retrypipe/retrypipe/internal/instant"
	"github.com/retrypipe/retrypipe/internal/wakeup"
)

// Commits says how [Stream.Commit] saves a source's position.
type Commits[T any] struct {
	// Save gets the newest value of a partition that is finished, and has nothing
	// unfinished before it. Calls do not overlap, and a value that has been saved is
	// not saved again. An error or a panic stops the pipeline. At the end Save runs once
	// more for each partition that has moved on, also after an error.
	Save func(context.Context, T) error
	// Partition names the sequence that a value is part of. Nil means there is one.
	Partition func(T) string
	// Every is the least time between two saves of a partition, but for the last. Zero means 1s.
	Every time.Duration
	// Clock times Every. Nil means real time.
	Clock clock.Clock
}

// Commit returns s, and saves how far its values are finished, for a source that
// resumes from a position, such as a log or a file. The package doc says when a value
// is finished. The position never passes a value that was cut off. Commit takes memory
// for the unfinished values, and not for the finished ones behind one that is stuck.
func (s Stream[T]) Commit(c Commits[T]) Stream[T] { return s.commit("commit", c) }

func (s Stream[T]) commit(kind string, c Commits[T]) Stream[T] {
	return Stream[T]{func(r *run, sc scope) flow[T] {
		sc.beforeCommit = true
		upstream := s.plan(r, sc)
		if c.Save == nil {
			r.refuse(errors.New("Commits.Save is nil"))
		}
		r.refuse(cmp.Or(guard.NotNegative("Commits.Every", c.Every), guard.NotNil("Commits.Clock", c.Clock)))
		step := &commitStep[T]{Commits: c, step: newStep[T](r, sc, kind, ""), partitions: map[string]*partition[T]{}, woken: wakeup.New()}
		r.finishers = append(r.finishers, step.finish)
		r.addClock(c.Clock, 0)
		return flow[T]{func(emit emitter[T]) {
			step.saver.Go(step.saveWhenDue)
			upstream.each(func(value T, parent *token) { step.admit(value, parent, emit) })
		}, upstream.or(tracking{tracked: true, acknowledged: true})}
	}}
}

// commitStep is a Commit. Each of its partitions is in one of three states:
//
//   - waiting: its first record makes it ready when that is finished;
//   - ready: the saver is about to look at it;
//   - resting: it was saved less than Every ago, and the saver will look at it again then.
type commitStep[T any] struct {
	Commits[T]
	step[T]
	saver sync.WaitGroup // the goroutine that calls Save
	woken wakeup.Signal  // makes it look again

	// savesNoMore is set when a value of no known partition was cut off. No later value
	// may be saved, as it might pass that one.
	savesNoMore bool

	mu         sync.Mutex
	partitions map[string]*partition[T]
	latest     *partition[T] // of the last value; it spares most values the map
	ready      []*partition[T]
	records    pool[commitRecord[T]]
	isEnding   bool
}

func (s *commitStep[T]) admit(value T, parent *token, emit emitter[T]) {
	name, ok := "", s.Partition == nil
	if !ok {
		ok = try(func() error {
			name = s.Partition(value)
			return nil
		}, func(err error) {
			if accepted := s.fail(value, parent, err, hooks.Panicked); !accepted {
				s.savesNoMore = true
			}
		})
	}
	switch {
	case !ok:
	case s.savesNoMore:
		emit(value, parent)
	default:
		emit(value, s.append(name, value, parent))
	}
}

// saveWhenDue saves partitions until the pipeline ends or a save fails.
func (s *commitStep[T]) saveWhenDue() {
	timer := alarm.New(alarm.NewTimeline(s.Clock), s.woken.Wake)
	defer timer.Stop()
	var resting []*partition[T] // by due time, as all rest equally long
	for {
		s.mu.Lock()
		ready, isEnding := s.ready, s.isEnding
		s.ready = nil
		s.mu.Unlock()
		if isEnding {
			return
		}
		for now := timer.Now(); len(resting) > 0 && resting[0].due <= now; resting = resting[1:] {
			ready = append(ready, resting[0])
		}
		for _, p := range ready {
			if !p.advance() {
				continue
			}
			if !s.save(p) {
				return
			}
			p.due = instant.After(timer.Now(), cmp.Or(s.Every, time.Second))
			resting = append(resting, p)
		}
		if len(resting) == 0 || timer.Set(resting[0].due) {
			<-s.woken
		}
		timer.Stop()
	}
}

func (s *commitStep[T]) save(p *partition[T]) bool {
	saved := s.acknowledge("Save", func(ctx context.Context) error { return s.Save(ctx, *p.unsaved) })
	if saved {
		p.unsaved = nil
	}
	return saved
}

func (s *commitStep[T]) finish() {
	s.mu.Lock()
	s.isEnding = true
	s.mu.Unlock()
	s.woken.Wake()
	s.saver.Wait()
	for _, name := range slices.Sorted(maps.Keys(s.partitions)) {
		if p := s.partitions[name]; p.advance() {
			s.save(p)
		}
	}
}
