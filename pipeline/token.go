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
)

// owner is the record that a token is embedded in.
type owner interface {
	// settle is called after the last release. If weight is not nil, it is the token
	// of a MaxWeight further on, whose value that release finished. An owner that acts
	// later shares it until then, so that the value weighs until it is acknowledged.
	settle(weight *token)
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

// origin is an owner whose value can be among [Failure.Origins].
type origin interface{ origin() any }

// origins returns [Failure.Origins]. Only a holder may call it.
func (t *token) origins() (values []any) {
	seen := map[origin]bool{}
	for _, o := range t.appendOrigins(nil) {
		if !seen[o] {
			seen[o], values = true, append(values, o.origin())
		}
	}
	return values
}

func (t *token) appendOrigins(list []origin) []origin {
	if t == nil {
		return list
	}
	before := len(list)
	list = t.parent.appendOrigins(list)
	switch o := t.owner.(type) {
	case *chunkRecord:
		for _, part := range o.parts {
			list = part.appendOrigins(list)
		}
	case origin:
		if len(list) == before { // Only the first counts.
			list = append(list, o)
		}
	}
	return list
}

// passFailure tells the Receives that a failed value was made from, and reports whether all
// of it is from those whose Queue.Dead will store the failure. Only a holder may call it.
func (t *token) passFailure(f *Failure) bool {
	if t == nil {
		return false
	}
	switch o := t.owner.(type) {
	case *chunkRecord:
		stored := true
		for _, part := range o.parts {
			stored = part.passFailure(f) && stored
		}
		return stored
	case interface{ keepFailure(*Failure) bool }:
		return o.keepFailure(f)
	}
	return t.parent.passFailure(f)
}

// heldBack owns a token that only adds flagHeldBack to its parent.
type heldBack struct{ token }

func holdBack(parent *token) *token {
	h := new(heldBack)
	h.adopt(h, parent)
	h.flags.Or(flagHeldBack)
	return &h.token
}

func (h *heldBack) settle(weight *token) { h.parent.release(h.ending(), weight) }
