package pipeline

import (
	"sync/atomic"

	"github.com/retrypipe/retrypipe/internal/meter"
)

// progress is what a run counts for adapters/progress.
type progress struct {
	meter                 *meter.Meter // nil if nothing shows the run
	values, bytes, gaveUp atomic.Int64
}

// counter returns the token for a value of a source, which counts it once it is
// finished. It is nil if nothing shows the run.
func (p *progress) counter(bytes int64) *token {
	if p.meter == nil {
		return nil
	}
	c := &counter{progress: p, bytes: bytes}
	c.owner = c
	return &c.token
}

type counter struct {
	token
	progress *progress
	bytes    int64
}

func (c *counter) settle(*token) {
	if c.ending() == finished {
		c.progress.values.Add(1)
		c.progress.bytes.Add(c.bytes)
	}
}

func (r *run) counts() meter.Counts {
	c := meter.Counts{Finished: r.progress.values.Load(), Bytes: r.progress.bytes.Load(), GaveUp: r.progress.gaveUp.Load()}
	for _, s := range r.stages {
		stats := s.stats()
		c.Add(meter.Counts{Retries: stats.Retries, OpenBreakers: stats.OpenBreakers, BreakerErr: stats.BreakerErr})
	}
	return c
}
