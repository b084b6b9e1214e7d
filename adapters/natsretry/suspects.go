package natsretry

import (
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/internal/wakeup"
	"github.com/retrypipe/retrypipe/strategy"
)

const (
	// groupKey is where the consumer's metadata names the latest group of suspects, as "FIRST,SIZE".
	groupKey = "retrypipe.suspects"
	noGroup  = "0,1" // No message has that number.
)

// suspects separates a poison message from those that are redelivered with it.
//
// They are let in by groups of 1, 2, 4 and so on, each once the one before is acknowledged. One
// at a time would take a batch stage's Linger for each. A group is noted before it begins, and after
// a crash the groups start from 1 again at its first message. So each crash halves the group of the
// poison message, until it is alone. Only a message that was alone at the last crash is poison.
type suspects struct {
	crashed group // the latest that another process noted
	current group
	members []*delivery // of current
	noted   string      // current, as it was written
}

// A group has up to size messages, of which the first has that stream sequence number.
type group struct{ first, size uint64 }

// deliveredOver reports whether d has been delivered more than limit times, apart from graceful stops.
func deliveredOver(d *delivery, limit int, has *jetstream.ConsumerConfig) bool {
	count := d.meta.NumDelivered
	return count > uint64(limit) && count-uint64(limit) > stopsSince(d.meta.Sequence.Stream, has)
}

// suspectAfter is the count past which a message may be crashing the process.
func (s *source) suspectAfter() int { return max(s.MaxDeliveries/5, 1) }

// admit returns once d may be worked on, or the session has stopped. It sets d.unfit if d is poison.
func (g *suspects) admit(s *session, d *delivery) {
	if d.isSuspect = deliveredOver(d, s.suspectAfter(), s.settings()); !d.isSuspect {
		return
	}
	if uint64(len(g.members)) < g.current.size && !g.beginsCrashed(d) {
		g.members = append(g.members, d)
		return
	}
	wait := time.Second * time.Duration(min(max(d.meta.NumDelivered, 10), 300)) // It grows, for the sake of messages that kill slowly.
	wakeup.Await(s.ctx, wait, func() bool { return !slices.ContainsFunc(g.members, s.held.has) })

	// A graceful stop may have been recorded since the last look. With no answer, the message is spared.
	info := s.inspect(s.ctx, requestTimeout)
	if d.isSuspect = info == nil || deliveredOver(d, s.suspectAfter(), &info.Config); !d.isSuspect || s.ctx.Err() != nil {
		return
	}
	if info != nil && info.Config.Metadata[groupKey] != g.noted {
		_, _ = fmt.Sscanf(info.Config.Metadata[groupKey], "%d,%d", &g.crashed.first, &g.crashed.size) // A damaged note is none.
	}
	isOver := deliveredOver(d, s.MaxDeliveries, s.settings())
	s.onTrial.Store(isOver)
	g.begin(s, d)
	if info != nil && isOver && g.crashed == (group{d.meta.Sequence.Stream, 1}) {
		s.onTrial.Store(false)
		d.unfit = strategy.Permanent(fmt.Errorf("%w: message %d came %d times, and MaxDeliveries is %d",
			ErrMaxDeliveries, d.meta.Sequence.Stream, d.meta.NumDelivered, s.MaxDeliveries))
	}
}

// begin notes the group that begins with d. Where groups are not noted, the first suspect stands for the one that crashed.
func (g *suspects) begin(s *session, d *delivery) {
	isFirst := g.current == group{}
	g.current = group{d.meta.Sequence.Stream, 2 * g.current.size}
	if isFirst || g.beginsCrashed(d) {
		g.current.size = 1
	}
	g.members, g.noted = []*delivery{d}, fmt.Sprintf("%d,%d", g.current.first, g.current.size)
	isNoted := s.note(groupKey, func(*jetstream.ConsumerInfo) string {
		if s.ctx.Err() != nil {
			return noGroup
		}
		return g.noted
	})
	if isFirst && (!isNoted || g.crashed == group{}) {
		g.crashed = g.current
	}
}

// beginsCrashed reports whether d is the first message of the group that crashed, or the next one left.
func (g *suspects) beginsCrashed(d *delivery) bool {
	sequence, first := d.meta.Sequence.Stream, g.crashed.first
	return sequence == first || sequence > first && g.members[len(g.members)-1].meta.Sequence.Stream < first
}
