package statuspage

import (
	"sync"
	"time"
	"weak"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

const (
	sampleEvery = 5 * time.Second
	samplesKept = 120 // ten minutes
)

// totals counts what a source has done, since it began or within one interval.
type totals struct {
	Successes int64 `json:"successes"`
	Retries   int64 `json:"retries"`
	Failures  int64 `json:"failures"`
}

func totalsOf(s stage.Stats) totals {
	t := totals{Successes: s.Outcomes[hooks.Succeeded], Retries: s.Retries}
	for outcome, n := range s.Outcomes {
		if outcome.Failed() {
			t.Failures += n
		}
	}
	return t
}

// since returns the growth from earlier totals. Totals that were reset have none.
func (t totals) since(earlier totals) totals {
	return totals{max(t.Successes-earlier.Successes, 0), max(t.Retries-earlier.Retries, 0), max(t.Failures-earlier.Failures, 0)}
}

// trend is what the samples of a source show. Its times are exact to one interval.
type trend struct {
	// Recent has the counts of each interval, the oldest first.
	Recent           []totals  `json:"recent"`
	LastSuccess      time.Time `json:"last_success,omitzero"`
	BreakerOpenSince time.Time `json:"breaker_open_since,omitzero"`

	heldSince time.Time // since when there are ready items, but none may start
}

// history samples a source's counts.
type history struct {
	mu     sync.Mutex
	timer  *time.Timer // nil once the source is removed
	latest totals
	trend  trend
}

func (e *entry) startSampling() {
	figures, _ := e.source.figures() // A request will show the error.
	h := &e.history
	h.mu.Lock()
	defer h.mu.Unlock()
	h.latest = totalsOf(figures.Stats)

	// The timer must not keep a page alive, with all its stages, after its user has dropped it.
	ref := weak.Make(e)
	h.timer = time.AfterFunc(sampleEvery, func() {
		if e := ref.Value(); e != nil {
			e.sample()
		}
	})
}

func (e *entry) sample() {
	e.scans.dropUnused()
	figures, err := e.source.figures()

	h := &e.history
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.timer == nil {
		return
	}
	h.timer.Reset(sampleEvery)

	now := totalsOf(figures.Stats)
	if err != nil && now == (totals{}) { // It could not be read, which does not reset its totals.
		now = h.latest
	}
	h.trend.observe(now.since(h.latest), figures.Stats)
	h.trend.Recent = append(h.trend.Recent, now.since(h.latest))
	h.trend.Recent = h.trend.Recent[max(len(h.trend.Recent)-samplesKept, 0):]
	h.latest = now
}

func (t *trend) observe(growth totals, s stage.Stats) {
	if growth.Successes > 0 {
		t.LastSuccess = time.Now()
	}
	trackSince(&t.BreakerOpenSince, s.OpenBreakers > 0)
	trackSince(&t.heldSince, s.Ready > 0 && s.Runnable == 0 && s.Running == 0 && growth == totals{})
}

// trackSince keeps the time at which a condition was first seen to hold, or zero if it does not.
func trackSince(since *time.Time, holds bool) {
	if !holds {
		*since = time.Time{}
	} else if since.IsZero() {
		*since = time.Now()
	}
}

// trendAt returns the trend, with its times brought up to date by the present counts.
func (h *history) trendAt(present stage.Stats) trend {
	h.mu.Lock()
	defer h.mu.Unlock()
	t := h.trend
	t.Recent = append([]totals{}, t.Recent...)
	t.observe(totalsOf(present).since(h.latest), present)
	return t
}

func (h *history) stop() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.timer != nil {
		h.timer.Stop()
		h.timer = nil
	}
}
