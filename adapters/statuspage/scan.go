package statuspage

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/internal/inspect"
)

const (
	// maxScanWait is how long a request waits for its scans.
	maxScanWait = 700 * time.Millisecond
	// yieldEvery is how many items a scan reads before it lets other goroutines run. On a busy
	// machine, a worker that waited for the stage's lock would otherwise wait 10 ms for the core.
	yieldEvery = 512
	// A result is used for reuseFactor times as long as its scan took, and at least for minReuse.
	reuseFactor = 10
	minReuse    = time.Second
	// A source keeps the results of maxCachedScans filters, each until it has been unused for keepUnused.
	maxCachedScans = 8
	keepUnused     = 30 * time.Second
)

// scan is one pass over the items of a source, on a goroutine of its own.
type scan struct {
	began  time.Time
	cancel context.CancelFunc
	done   chan struct{}

	mu      sync.Mutex
	tally   *tally   // nil once it is done
	result  *summary // nil until it is done
	expires time.Time
}

func startScan(ctx context.Context, source backend, f filter) *scan {
	ctx, cancel := context.WithCancel(ctx)
	s := &scan{began: time.Now(), cancel: cancel, done: make(chan struct{}), tally: newTally()}
	go func() {
		defer close(s.done)
		defer cancel()
		m, n := newMatcher(f), 0
		err := source.scan(ctx, f.Dead, func(item *inspect.Item) {
			n++
			if n%yieldEvery == 0 {
				runtime.Gosched()
			}
			matched := m.match(item)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.tally.scanned++
			if matched {
				s.tally.add(item, &m.last)
			}
		})
		s.finish(err, ctx.Err() != nil)
	}()
	return s
}

func (s *scan) finish(err error, canceled bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.result, s.tally = s.tally.summarize(), nil
	s.result.began, s.result.complete = s.began, err == nil
	if !canceled { // Viewers who still wait for it get a partial result, not an error.
		s.result.err = err
	}
	s.expires = time.Now().Add(max(reuseFactor*time.Since(s.began), minReuse))
}

// soFar returns the result, or what has been read of it.
func (s *scan) soFar() *summary {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.result != nil {
		return s.result
	}
	partial := s.tally.summarize()
	partial.began = s.began
	return partial
}

func (s *scan) expired() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.result != nil && !time.Now().Before(s.expires)
}

// scanCache lets the viewers of one source share scans.
type scanCache struct {
	mu     sync.Mutex
	cached []cachedScan // the most recently used last
}

type cachedScan struct {
	filter   filter
	latest   *scan
	previous *summary // nil during the first scan
	used     time.Time
}

// get returns a scan that is under way or fresh. It starts one if there is none.
func (c *scanCache) get(source backend, f filter) cachedScan {
	c.mu.Lock()
	defer c.mu.Unlock()
	found := cachedScan{filter: f}
	if i := slices.IndexFunc(c.cached, func(s cachedScan) bool { return s.filter == f }); i >= 0 {
		found = c.cached[i]
		c.cached = slices.Delete(c.cached, i, i+1)
	}
	if found.latest != nil && found.latest.expired() {
		found.previous, found.latest = found.latest.soFar(), nil
	}
	if found.latest == nil {
		found.latest = startScan(context.Background(), source, f)
	}
	found.used = time.Now()
	c.cached = append(c.cached, found)
	c.dropFirst(len(c.cached) - maxCachedScans)
	return found
}

// await returns the scan's result. If ctx ends first, it returns the best that there is.
func (s cachedScan) await(ctx context.Context) *summary {
	select {
	case <-s.latest.done:
	case <-ctx.Done():
	}
	latest := s.latest.soFar()
	if !latest.complete && latest.err == nil && s.previous != nil {
		return s.previous
	}
	return latest
}

// dropUnused frees the results that nobody looks at, and the items that they refer to.
func (c *scanCache) dropUnused() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.cached) > 0 && time.Since(c.cached[0].used) >= keepUnused {
		c.dropFirst(1)
	}
}

func (c *scanCache) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropFirst(len(c.cached))
}

func (c *scanCache) dropFirst(n int) {
	n = max(n, 0)
	for _, s := range c.cached[:n] {
		s.latest.cancel()
	}
	c.cached = slices.Delete(c.cached, 0, n)
}
