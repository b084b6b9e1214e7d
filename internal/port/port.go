// Package port is how the pipeline and the adapters send items into a running stage,
// and receive their results.
//
// Each item may carry a [Tag], which the stage hands back with the item's result.
// The sender uses it to find what it keeps for the item: an acknowledgement, a
// caller that waits, or a record on disk.
package port

import (
	"context"
	"errors"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/engine"
)

// Tag is the sender's note on an item. A pointer costs no allocation.
type Tag any

// Port is a running stage. One goroutine at a time may send, and one may receive.
// Result is a stage.Result, which this package cannot name.
type Port[In, Result any] interface {
	// Send gives the stage one item, and waits for room if there is none. The item
	// is not kept waiting for later ones, and most sends take no lock. Send reports
	// false if the stage has stopped; it has then not taken the item.
	Send(item In, tag Tag) bool
	// Room returns how many items the stage wants now. That many can be sent
	// without a wait. After it has returned 0, RoomSignal receives when there may be room.
	Room() int
	RoomSignal() <-chan struct{}
	// Demand says how many more items are of use now. Any goroutine may call it. onChange
	// is called once, when the answer has changed; it must not block or call the stage.
	Demand(onChange func()) engine.Demand
	// CloseInput says that nothing more will be sent. The sender calls it, and
	// need not after a stop.
	CloseInput()

	// Receive waits for results and returns some, with their tags if
	// [Options.Tagged] is set. The slices are the caller's until its next Receive.
	// They are empty once the stage has ended and nothing of it is running, so the
	// caller must go on until then, also after a stop.
	Receive() ([]Result, []Tag)

	// Down reports whether the breaker over a group lets only probes start. Without groups,
	// the group is "". If so, it returns the time from the start of that to the latest
	// failure, and that failure's error.
	Down(group string) (down bool, since time.Duration, last error)

	// Stop cancels the stage, with cause as the cause.
	Stop(cause error)

	// These need [Options.Indexed]. Any goroutine may call them, also from the
	// journal. Each reports false if no unfinished item has the tag.

	// Recall takes back an item that no worker has. There is no result for it, and
	// neither the hooks nor the journal hear of it. It reports false if a worker has it.
	Recall(Tag) bool
	// Cancel is Stage.Cancel for one item.
	Cancel(Tag) bool
	// RetryNow is Stage.RetryNow for one item.
	RetryNow(Tag) bool
}

// Options says how a stage is used.
type Options struct {
	// Tagged makes the stage keep tags. Without it they are ignored.
	Tagged bool
	// Indexed makes the stage find items by tag. It needs Tagged, and no two
	// unfinished items may have the same tag.
	Indexed bool
	// TagsAreJournals says that each tag is a stage.Journal, which the stage uses for
	// that item in place of Config.Journal. It needs Tagged. Send calls Resume.
	TagsAreJournals bool

	// KeysPerGroup makes equal keys in different groups different keys. The stage's
	// RetryNow and Cancel then find no key.
	KeysPerGroup bool

	// Context returns an item's own context, or nil. It needs Tagged. When that
	// context ends, no call starts for the item, and it ends as Canceled with an
	// [OwnContextError] once its running call has returned, unless that succeeded.
	// A call for the item alone gets the context's values and its end. Many items
	// may share one context cheaply.
	Context func(Tag) context.Context

	// DefaultBreaker gives a stage with no breaker a default one, for each group
	// if it has groups. stage.NoBreaker overrules it.
	DefaultBreaker bool
	// MaxHold is used where a breaker's MaxHold is zero.
	MaxHold time.Duration
	// Shed makes the items that an open breaker would hold end at once, as Declined
	// with stage.ErrBreakerOpen, but for the probes.
	Shed bool

	// Park makes an item leave the stage when it would wait for a retry, after
	// the journal has saved it as Waiting. Its result has the outcome Pending. The
	// sender keeps the wait, and sends the item again with its progress. An item
	// that a breaker holds after its last attempt stays in the stage; the journal
	// gets that status with the Hold HeldByBreaker.
	Park bool

	// NeverWait makes Send take an item at once, also past MaxPending. The sender
	// then decides how much to send.
	NeverWait bool
}

// ErrWithdrawn is stage.ErrWithdrawn.
var ErrWithdrawn = errors.New("stage: withdrawn")

// OwnContextError is the error of an item that ended with its [Options.Context].
type OwnContextError struct{ Err error }

func (e OwnContextError) Error() string { return e.Err.Error() }
func (e OwnContextError) Unwrap() error { return e.Err }

// OwnContextEnded reports whether an item with this result ended with its own context.
func OwnContextEnded(outcome hooks.Outcome, err error) bool {
	_, own := err.(OwnContextError) //nolint:errorlint // a wrapped one is that of another stage
	return own && outcome == hooks.Canceled
}

// Stopped reports whether an item with this result was cut off by the stage's stop.
func Stopped(outcome hooks.Outcome, err error) bool {
	return outcome == hooks.Canceled && !OwnContextEnded(outcome, err) && !errors.Is(err, ErrWithdrawn)
}

// Info is what a user of the port may need to know of a stage's settings.
type Info struct {
	Grace   time.Duration
	Ordered bool
	Clock   clock.Clock // nil means real time
}

// Opener is embedded in stage.Stage. It lets the packages of this project open a
// stage's port, and adds nothing to the stage's exported methods.
type Opener[In, Result any] struct {
	info Info
	open func(context.Context, Options) (Port[In, Result], error)
}

// NewOpener returns the opener of a stage that open starts.
func NewOpener[In, Result any](info Info, open func(context.Context, Options) (Port[In, Result], error)) Opener[In, Result] {
	return Opener[In, Result]{info, open}
}

func (o *Opener[In, Result]) self() *Opener[In, Result] { return o }

// Stage is a *stage.Stage.
type Stage[In, Result any] interface{ self() *Opener[In, Result] }

// ErrZeroStage says that a stage was not made by a constructor.
var ErrZeroStage = errors.New("stage: this is a zero Stage; make one with Retry or RetryBatch")

// Open starts s, as Stage.Start does, and returns its port.
func Open[In, Result any](ctx context.Context, s Stage[In, Result], o Options) (Port[In, Result], error) {
	if s.self().open == nil {
		return nil, ErrZeroStage
	}
	return s.self().open(ctx, o)
}

// InfoOf describes s.
func InfoOf[In, Result any](s Stage[In, Result]) Info { return s.self().info }
