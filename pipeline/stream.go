package pipeline

import "slices"

// Stream describes a source and the steps after it. The zero Stream has no source,
// and a sink refuses it.
type Stream[T any] struct {
	build func(*run, scope) flow[T]
}

// A flow is a stream that has been planned for one run.
type flow[T any] struct {
	// each passes the values to emit, on the caller's goroutine, and returns when it
	// has no more. Steps that need no goroutine are thus plain calls.
	each func(emit emitter[T])
	tracking
}

// An emitter takes a value, and the duty to release its token, which is nil unless
// the value is tracked. It does so even after a stop, so every flow runs to its end.
type emitter[T any] func(T, *token)

// tracking is what the steps before a step have set for it.
type tracking struct {
	tracked      bool // values have tokens
	acknowledged bool // by Receive, Ack or Commit
	weighed      bool // by MaxWeight
	ownContexts  bool // values may have contexts of their own

	demands demands
	chunked int // the most values of a source in one value here; 0 means 1
}

func (t tracking) or(other tracking) tracking {
	demands := slices.Clone(t.demands)
	for _, d := range other.demands {
		if !slices.Contains(demands, d) {
			demands = append(demands, d)
		}
	}
	return tracking{
		t.tracked || other.tracked, t.acknowledged || other.acknowledged, t.weighed || other.weighed,
		t.ownContexts || other.ownContexts, demands, max(t.chunked, other.chunked),
	}
}

// scope is what the steps after a step have set for it.
type scope struct {
	deadLetters *deadLetters
	until       []<-chan struct{}
	// beforeCommit makes a step wait until its dead letter is stored. The Commit does
	// not know of the failed value, and would save a position past it.
	beforeCommit bool
}

func (s Stream[T]) plan(r *run, sc scope) flow[T] {
	if s.build == nil {
		s = refused[T]("a Stream has no source; make one with a function such as From, Generate, Receive or ReadFile")
	}
	return s.build(r, sc)
}
