package stage

import (
	"context"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
)

// holds is what can keep a ready call from starting, from outside the stage.
// Each part may be nil.
type holds struct {
	gate    *Gate
	breaker *Breaker
	limiter Limiter
}

func (h *holds) attach(w watcher) {
	if h.gate != nil {
		h.gate.stages.add(w)
	}
	if h.breaker != nil {
		h.breaker.stages.add(w)
		h.breaker.refresh()
	}
}

func (h *holds) detach(w watcher) {
	if h.gate != nil {
		h.gate.stages.remove(w)
	}
	if h.breaker != nil {
		h.breaker.stages.remove(w)
		h.breaker.refresh()
	}
}

// allow returns how many of n calls the gate and the breaker would admit now.
func (h *holds) allow(n int) int {
	switch {
	case h.gate != nil && h.gate.Paused():
		return 0
	case h.breaker != nil:
		return h.breaker.allow(n)
	}
	return n
}

// askLimiter waits for a token. If it gets none, it says how the call's items end.
func (h *holds) askLimiter(ctx context.Context) (refusal Decision) {
	if p := try(func() { refusal.Err = h.limiter.Wait(withoutDeadline{ctx}) }); p != nil {
		return Decision{Outcome: hooks.Panicked, Err: p}
	}
	if refusal.Err != nil {
		refusal.Outcome = hooks.CallbackFailed
	}
	return refusal
}

type withoutDeadline struct{ context.Context }

func (withoutDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }
