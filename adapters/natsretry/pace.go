package natsretry

import (
	"sync/atomic"
	"time"
)

// horizon is how much work a process fetches ahead of its workers.
const horizon = 100 * time.Millisecond

// pace measures how fast the stage gets through its calls.
type pace struct {
	fresh   atomic.Int64 // messages sent to the stage that have had no call
	calling atomic.Int64
	ended   atomic.Int64 // calls, since the reading
	wake    chan struct{}

	// The last reading. Only awaitRoom uses it.
	read       time.Time
	perHorizon int
}

// reached notes that the stage has come to a message.
func (p *pace) reached(d *delivery) {
	if !d.reached {
		d.reached = true
		p.fresh.Add(-1)
	}
}

func (p *pace) callEnded() {
	p.calling.Add(-1)
	p.ended.Add(1)
	p.changed()
}

// changed makes awaitRoom look again.
func (p *pace) changed() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// ahead returns how many calls end in a horizon. Those since the last reading
// count at once, so that it doubles with each fetch while the workers keep up.
func (p *pace) ahead(now time.Time) int {
	if passed := now.Sub(p.read); passed >= horizon {
		p.read, p.perHorizon = now, int(p.ended.Swap(0)*int64(horizon)/int64(passed))
	}
	return max(p.perHorizon, int(p.ended.Load()))
}

// awaitRoom returns how many messages to fetch, once that is any or the shift has ended.
func (s *shift) awaitRoom() int {
	c, p := &s.config.Stage, &s.pace
	if s.turn != nil {
		return c.MaxPending // The server holds us to that, and we keep our turn by asking.
	}
	// Nothing tells us when a group's limit holds a message back, so look again in a while.
	for again := time.Millisecond; s.ctx.Err() == nil; again = min(2*again, time.Second) {
		queued := int(p.fresh.Load())
		if c.Group.Of != nil {
			stats := s.stage.Stats()
			queued = max(queued-(stats.Ready-stats.Runnable), stats.Runnable)
		}
		idle := max(c.Workers, 1) - int(p.calling.Load())
		ahead := min(p.ahead(time.Now()), maxFetch, c.MaxPending/2)
		if want, room := idle+ahead-queued, c.MaxPending-s.held.len(); want > ahead/2 && room > 0 {
			return min(want, room)
		}
		select {
		case <-p.wake:
		case <-time.After(again):
		case <-s.ctx.Done():
		}
	}
	return 0
}
