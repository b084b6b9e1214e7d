package statuspage

import (
	"sync"
	"time"
	"weak"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/inspect"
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

// trend is what the samples of a source show. Its times are exact to one interval.
type trend struct {
	// Recent has the counts of each interval, the oldest first.
	Recent      []totals  `json:"recent"`
	LastSuccess time.Time `json:"last_success,omitzero"`
}

// history samples a source's counts.
type history struct {
	mu     sync.Mutex
	latest totals
	trend  trend
}

// sampleLater takes a sample at each interval, until the source is removed. Its timer
// must not keep a page alive, with all its stages, after its user has dropped it.
func sampleLater(ref weak.Pointer[entry]) {
	time.AfterFunc(sampleEvery, func() {
		if e := ref.Value(); e != nil && !e.removed.Load() {
			e.scans.dropUnusedFor(keepUnused)
			e.history.add(e.source.figures())
			sampleLater(ref)
		}
	})
}

func (h *history) add(f inspect.Figures, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	before, now := h.latest, totalsOf(f.Stats)
	if err != nil && now == (totals{}) { // It could not be read, which does not reset its totals.
		now = before
	}
	if now.Successes > before.Successes {
		h.trend.LastSuccess = time.Now()
	}
	// Totals that were reset have no growth.
	growth := totals{max(now.Successes-before.Successes, 0), max(now.Retries-before.Retries, 0), max(now.Failures-before.Failures, 0)}
	h.latest, h.trend.Recent = now, append(h.trend.Recent[max(len(h.trend.Recent)+1-samplesKept, 0):], growth)
}

// trendAt returns the trend, with LastSuccess brought up to date by the present counts.
func (h *history) trendAt(present stage.Stats) trend {
	h.mu.Lock()
	defer h.mu.Unlock()
	t := trend{append([]totals{}, h.trend.Recent...), h.trend.LastSuccess}
	if totalsOf(present).Successes > h.latest.Successes {
		t.LastSuccess = time.Now()
	}
	return t
}
