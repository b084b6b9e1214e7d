package engine

// probeSlots keeps the probes of groups to half of the workers. Otherwise the probes of many
// hosts that do not answer would leave no worker for the hosts that do. A group takes a slot
// when its probe is due, and the probe's call gives it back.
type probeSlots struct {
	taken   int
	waiting []*group // in the order in which they asked
}

// slotClaim is where a group stands with the probeSlots.
type slotClaim uint8

const (
	noSlot slotClaim = iota
	waitsForSlot
	hasSlot
)

// probeSlotFree allows two at least, so that one probe that hangs does not stop the next.
func (e *Engine) probeSlotFree() bool { return e.outages.slots.taken < max(e.config.Workers/2, 2) }

// claimProbeSlot gets g a slot, or a place in line, if it could probe now. Otherwise it
// frees the slot that g has.
func (e *Engine) claimProbeSlot(g *group) {
	if g.guard == nil {
		return
	}
	s, gd, due := &e.outages.slots, g.guard, e.groupProbeDue(g)
	hold, _ := e.holdOn(g)
	switch wants := due != 0 && due <= e.now && hold == NotHeld; {
	case !wants && gd.claim == hasSlot:
		gd.claim = noSlot
		e.freeProbeSlot()
	case !wants || gd.claim != noSlot:
	case e.probeSlotFree():
		gd.claim = hasSlot
		s.taken++
	default:
		gd.claim = waitsForSlot
		s.waiting = append(s.waiting, g)
	}
}

// freeProbeSlot takes a slot back, and passes the free ones on to the groups in line.
func (e *Engine) freeProbeSlot() {
	s := &e.outages.slots
	for s.taken--; len(s.waiting) > 0 && e.probeSlotFree(); s.waiting = s.waiting[1:] {
		g := s.waiting[0]
		s.waiting[0] = nil
		if g.guard.claim == waitsForSlot { // Otherwise it has been forgotten.
			g.guard.claim = hasSlot
			s.taken++
			e.touch(g)
		}
	}
}
