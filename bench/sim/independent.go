package sim

import "github.com/retrypipe/retrypipe/hooks"

// independentClients is the caller in which each client runs its own retry loop, as stage.Do does.
type independentClients struct{ t *trial }

func (c independentClients) arrived(id int32) { c.t.startAttempt(id) }

func (c independentClients) timerFired(e event) { c.t.startAttempt(e.client) }

func (c independentClients) answered(id int32) {
	t, client := c.t, &c.t.clients[id]
	e := t.hookEvent(id, client.attempts, t.Now()-client.arrived)
	if client.err == nil {
		e.Outcome = hooks.Succeeded
		t.endClient(id, &e)
		return
	}
	d := t.policy.Decide(t.ctx, e)
	if d.Outcome != hooks.Pending {
		e.Outcome, e.Err = d.Outcome, d.Err
		t.endClient(id, &e)
		return
	}
	client.previous = d.Delay
	t.After(min(d.Delay, 2*maxTime), event{call: call{client: id}, step: timer})
}
