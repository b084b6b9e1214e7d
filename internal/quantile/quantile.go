// Package quantile tracks the 95th percentile of recent durations.
package quantile

import "time"

// Samples are counted in windows. Only the longest of a window are kept, and the shortest of those is its
// percentile: on average, the 10th longest of 199 samples is exceeded by exactly 5% of further samples.
const (
	window = 199
	kept   = window/20 + 1
)

// Recent tracks the 95th percentile of the last few hundred durations. It follows a rise within 20 samples,
// and a fall within 400. The zero value has no samples. It is not safe for concurrent use.
type Recent struct {
	longest     [kept]time.Duration // of the current window, in descending order
	count       int                 // of the samples in the current window
	previous    time.Duration       // the percentile of the last complete window
	hasPrevious bool
}

// Add records a sample. A negative one counts as 0.
func (r *Recent) Add(d time.Duration) {
	if d > r.longest[kept-1] {
		i := kept - 1
		for ; i > 0 && d > r.longest[i-1]; i-- {
			r.longest[i] = r.longest[i-1]
		}
		r.longest[i] = d
	}
	r.count++
	if r.count == window {
		*r = Recent{previous: r.longest[kept-1], hasPrevious: true}
	}
}

// P95 returns the 95th percentile, which is always one of the samples, or 0 if there are none.
func (r *Recent) P95() time.Duration {
	if !r.hasPrevious {
		return r.longest[r.count/20]
	}
	// The current window's percentile can only grow, so a rise shows before the window is complete.
	return max(r.previous, r.longest[kept-1])
}
