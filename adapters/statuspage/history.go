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
	Recent      []totals  `json:"recent"`
	LastSuccess time.Time `json:"last_success,omitzero"`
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
	e.scans.dropUnusedFor(keepUnused)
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
	if now.Successes > h.latest.Successes {
		h.trend.LastSuccess = time.Now()
	}
	h.trend.Recent = append(h.trend.Recent, now.since(h.latest))
	h.trend.Recent = h.trend.Recent[max(len(h.trend.Recent)-samplesKept, 0):]
	h.latest = now
}

// trendAt returns the trend, with LastSuccess brought up to date by the present counts.
func (h *history) trendAt(present stage.Stats) trend {
	h.mu.Lock()
	defer h.mu.Unlock()
	t := h.trend
	t.Recent = append([]totals{}, t.Recent...)
	if totalsOf(present).Successes > h.latest.Successes {
		t.LastSuccess = time.Now()
	}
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
