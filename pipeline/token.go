package pipeline

import (
	"context"
	"sync/atomic"
)

// A token travels with a value that is tracked, and with everything made from it.
// Ack, Commit and MaxWeight each give a value a new token, which holds the one it
// came with. Chunk gives a chunk a token that holds those of its values.
//
// Whoever has the value holds its token, and either passes both on or releases the
// token. A step that makes many values of one shares the token among them. At the
// last release the token is settled: its owner acts, and releases what the token held.
//
// The methods are safe on nil, which is the token of a value that is not tracked.
type token struct {
	owner  owner
	parent *token
	ctx    context.Context // the value's own, or nil
	shares atomic.Int32    // holders beyond the first
	flags  atomic.Uint32
}

// The flags of a token.
const (
	// flagCutOff: something made from the value was not finished.
	flagCutOff uint32 = 1 << iota
	// flagHeldBack: the value follows one that was cut off in an Ordered stage, so no
	// stage or sink may take it.
	flagHeldBack
	// flagSettled: the token has had its last release. Not every owner sets it.
	flagSettled
	// flagAwaited: Commit must be told when this token is settled.
	flagAwaited
)

// owner is the record that a token is embedded in.
type owner interface {
	// settle is called after the last release. If weight is not nil, it is the token
	// of a MaxWeight further on, whose value that release finished. An owner that acts
	// later shares it until then, so that the value weighs until it is acknowledged.
	settle(weight *token)
	// addOrigins adds the values at the first Ack or Commit, and reports whether there are any.
	addOrigins(*originSet) bool
}

// ending is how a holder is done with a value.
type ending bool

const (
	finished ending = false
	cutOff   ending = true
)

// adopt makes t the token of a value that came with parent.
func (t *token) adopt(o owner, parent *token) {
	t.owner = o
	if parent == nil {
		return
	}
	t.parent, t.ctx = parent, parent.ctx
	if parent.has(flagHeldBack) {
		t.flags.Or(flagHeldBack)
	}
}

func (t *token) has(flag uint32) bool { return t != nil && t.flags.Load()&flag != 0 }

// ending returns how a settled token ended.
func (t *token) ending() ending { return ending(t.has(flagCutOff)) }

// share adds n holders. Only a holder may call it.
func (t *token) share(n int) {
	if t != nil && n > 0 {
		t.shares.Add(int32(n))
	}
}

// release gives up one share of t. See [owner] for weight, which is otherwise nil.
func (t *token) release(how ending, weight *token) {
	if t != nil {
		t.releaseShare(how, weight)
	}
}

// releaseShare is apart from release so that the check for nil is inlined.
func (t *token) releaseShare(how ending, weight *token) {
	if how == cutOff {
		t.flags.Or(flagCutOff)
	}
	// A token that was never shared, as most are not, needs no write.
	if t.shares.Load() == 0 || t.shares.Add(-1) < 0 {
		t.owner.settle(weight)
	}
}

// origins returns [Failure.Origins]. Only a holder may call it.
func (t *token) origins() []any {
	if t == nil {
		return nil
	}
	var set originSet
	t.owner.addOrigins(&set)
	return set.values
}

// passFailure tells the origins of a failed value, and reports whether each has a
// Queue.Dead that will store the failure. Only a holder may call it.
func (t *token) passFailure(f Failure) (stored bool) {
	var set originSet
	if t == nil || !t.owner.addOrigins(&set) {
		return false
	}
	f.Origins, stored = set.values, !set.isPartial
	for origin := range set.seen {
		d, ok := origin.owner.(interface{ keepFailure(*Failure) bool })
		stored = ok && d.keepFailure(&f) && stored
	}
	return stored
}

// addParentOrigins is [owner.addOrigins] for the token that t holds.
func (t *token) addParentOrigins(set *originSet) bool {
	return t.parent != nil && t.parent.owner.addOrigins(set)
}

// addOrigin is [owner.addOrigins] for an Ack or a Commit, at which t's value was the one given.
func (t *token) addOrigin(set *originSet, value any) bool {
	if !t.addParentOrigins(set) && set.isNew(t) {
		if line, ok := value.(fileLine); ok {
			value = line.Line
		}
		set.values = append(set.values, value)
	}
	return true
}

// originSet gathers origins, each once.
type originSet struct {
	values    []any
	seen      map[*token]bool
	isPartial bool // some value of a chunk has no origin
}

func (s *originSet) isNew(t *token) bool {
	if s.seen == nil {
		s.seen = map[*token]bool{}
	}
	seen := s.seen[t]
	s.seen[t] = true
	return !seen
}

// heldBack owns a token that only adds flagHeldBack to its parent.
type heldBack struct{ token }

func holdBack(parent *token) *token {
	h := new(heldBack)
	h.adopt(h, parent)
	h.flags.Or(flagHeldBack)
	return &h.token
}

func (h *heldBack) settle(weight *token)           { h.parent.release(h.ending(), weight) }
func (h *heldBack) addOrigins(set *originSet) bool { return h.addParentOrigins(set) }
