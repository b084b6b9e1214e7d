// Package meter lets adapters/progress read the counts of the jobs that are started
// with a context.
package meter

import (
	"cmp"
	"context"
	"slices"
	"sync"
)

// Counts is how far a job is.
type Counts struct {
	Finished, Total       int64 // items; Total is 0 if it is not known
	Bytes, TotalBytes     int64 // of a file, likewise
	Skipped, SkippedBytes int64 // finished in an earlier run
	GaveUp                int64
	Retries               int64
	OpenBreakers          int
	BreakerErr            error
}

// Add adds other to c.
func (c *Counts) Add(other Counts) {
	c.Finished += other.Finished
	c.Total += other.Total
	c.Bytes += other.Bytes
	c.TotalBytes += other.TotalBytes
	c.Skipped += other.Skipped
	c.SkippedBytes += other.SkippedBytes
	c.GaveUp += other.GaveUp
	c.Retries += other.Retries
	c.OpenBreakers += other.OpenBreakers
	c.BreakerErr = cmp.Or(c.BreakerErr, other.BreakerErr)
}

// Meter sums the counts of jobs. On a nil Meter, Add does nothing.
type Meter struct {
	mu      sync.Mutex
	fixed   Counts // from Add, and of the jobs that have ended
	running []*func() Counts
}

// Key is the key of a *Meter in a context.
type Key struct{}

// From returns the meter of ctx, or nil.
func From(ctx context.Context) *Meter {
	m, _ := ctx.Value(Key{}).(*Meter)
	return m
}

// Claim is From for a job. It also returns a context without the meter, so that the
// jobs which this one starts are not counted.
func Claim(ctx context.Context) (*Meter, context.Context) {
	m := From(ctx)
	if m == nil {
		return nil, ctx
	}
	return m, context.WithValue(ctx, Key{}, (*Meter)(nil))
}

// Add adds counts that do not change.
func (m *Meter) Add(c Counts) {
	if m != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.fixed.Add(c)
	}
}

// Follow adds the counts of a job. end reads them a last time, and lets go of the job.
func (m *Meter) Follow(read func() Counts) (end func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running = append(m.running, &read)
	return func() {
		last := read()
		last.OpenBreakers, last.BreakerErr = 0, nil
		m.mu.Lock()
		defer m.mu.Unlock()
		m.fixed.Add(last)
		m.running = slices.DeleteFunc(m.running, func(other *func() Counts) bool { return other == &read })
	}
}

// Read returns the sum.
func (m *Meter) Read() Counts {
	m.mu.Lock()
	sum, running := m.fixed, slices.Clone(m.running)
	m.mu.Unlock() // Reading a stage can be what ends it.
	for _, read := range running {
		sum.Add((*read)())
	}
	return sum
}
