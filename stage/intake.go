package stage

import "slices"

// minWindow is the least number of runnable items and unread results at which
// intake stops. It lets the goroutines move items in batches.
const minWindow = 256

// intake moves items from in to the engine, many for each taking of the lock,
// until in is closed or the stage is cancelled. It never receives more than
// there is room for.
func (r *run[In, Out]) intake(in <-chan In) {
	var inputs []In
	var described []traits
	for open := true; ; {
		r.lock()
		for i, input := range inputs {
			var t *traits
			if len(described) > 0 {
				t = &described[i]
			}
			r.engine.admit(input, t)
		}
		room := r.room()
		open = open && r.engine.stopped == nil
		r.engine.closed, r.intakeIdle = !open, open && room <= 0
		r.unlock()
		clear(inputs)
		clear(described)
		inputs, described = inputs[:0], described[:0]

		switch {
		case !open:
			return
		case room > 0:
			inputs, open = receive(in, r.ctx.Done(), inputs, min(room, max(minWindow, r.batching.Size)))
			described = r.describe(described, inputs)
		default:
			select {
			case <-r.wakeIntake:
			case <-r.ctx.Done():
			}
		}
	}
}

// receive waits for one item, and appends it and those that are at hand, up to limit.
func receive[In any](in <-chan In, done <-chan struct{}, inputs []In, limit int) (_ []In, open bool) {
	for len(inputs) < limit {
		var input In
		select {
		case input, open = <-in:
		default:
			if len(inputs) > 0 {
				return inputs, true
			}
			select {
			case input, open = <-in:
			case <-done:
				return inputs, true
			}
		}
		if !open {
			break
		}
		inputs = append(inputs, input)
	}
	return inputs, open
}

// room returns how many more items the stage can take in now, or less than one.
func (r *run[In, Out]) room() int {
	e := &r.engine
	room := e.window - e.count[running] - e.unsent
	if r.holds.allow(1) > 0 {
		// Retries fill at most a quarter of the window, or a crowd of them
		// could keep fresh input from ever getting its turn.
		b := e.runnable()
		room -= b.fresh + min(b.again, e.window/4)
	}
	if room <= 0 || e.held >= e.maxPending {
		return 0 // without touching the channel, which another core is writing
	}
	return min(room-len(r.out), e.maxPending-e.held)
}

// describe asks the user's functions about each input, outside the lock. It
// returns nothing in a stage that has no use for the answers.
func (r *run[In, Out]) describe(described []traits, inputs []In) []traits {
	c := &r.config
	if c.Key == nil && c.Journal == nil && r.engine.groups == nil {
		return nil
	}
	described = slices.Grow(described, len(inputs))[:len(inputs)]
	for i, input := range inputs {
		r.describeOne(&described[i], input)
	}
	return described
}

func (r *run[In, Out]) describeOne(t *traits, input In) {
	defer catch(&t.panicked)
	c := &r.config
	if c.Journal != nil {
		p := c.Journal.Resume(input)
		t.progress, t.suspect = p.on(r.alarm.Timeline), p.Running
	}
	if c.Key != nil {
		t.key = c.Key(input)
	}
	if c.Group.Of != nil {
		t.group = c.Group.Of(input)
	}
	if r.batching.Weight != nil {
		t.weight = r.batching.Weight(input)
	}
}
