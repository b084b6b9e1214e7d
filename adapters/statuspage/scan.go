package statuspage

import (
	"cmp"
	"context"
	"maps"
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
	cancel   context.CancelFunc
	done     chan struct{}
	previous *summary  // of the scan before, if there was one
	used     time.Time // guarded by scanCache.mu

	mu      sync.Mutex
	tally   *tally   // nil once it is done
	result  *summary // nil until it is done
	expires time.Time
}

func startScan(ctx context.Context, source backend, f filter) *scan {
	ctx, cancel := context.WithCancel(ctx)
	s := &scan{cancel: cancel, done: make(chan struct{}), tally: newTally()}
	go func() {
		defer close(s.done)
		defer cancel()
		m, n := newMatcher(f), 0
		err := source.each(ctx, f.Dead, func(item *inspect.Item) {
			n++
			if n%yieldEvery == 0 {
				runtime.Gosched()
			}
			matched := m.match(item)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.tally.add(item, matched, &m.last)
		})
		s.finish(err, ctx.Err() != nil)
	}()
	return s
}

func (s *scan) finish(err error, canceled bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.result, s.tally = s.tally.summarize(), nil
	s.result.complete = err == nil
	if !canceled { // Viewers who still wait for it get a partial result, not an error.
		s.result.err = err
	}
	s.expires = time.Now().Add(max(reuseFactor*time.Since(s.result.began), minReuse))
}

// await returns the result. If ctx ends first, it returns the previous one, or what has been read.
func (s *scan) await(ctx context.Context) *summary {
	if s == nil {
		return &summary{}
	}
	select {
	case <-s.done:
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if found := cmp.Or(s.result, s.previous); found != nil {
		return found
	}
	return s.tally.summarize()
}

// expiredResult returns the result if it is too old to use, or else nil.
func (s *scan) expiredResult() *summary {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().Before(s.expires) {
		return nil
	}
	return s.result
}

// scanCache lets the viewers of one source share scans. Without it, each update of an
// open page would read every item again (BenchmarkMillionItems/refresh).
type scanCache struct {
	mu    sync.Mutex
	scans map[filter]*scan
}

// get returns a scan that is under way or fresh. It starts one if there is none.
func (c *scanCache) get(source backend, f filter) *scan {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.scans[f]
	if s == nil {
		s = startScan(context.Background(), source, f)
	} else if previous := s.expiredResult(); previous != nil {
		s = startScan(context.Background(), source, f)
		s.previous = previous
	}
	if c.scans[f] == nil && len(c.scans) == maxCachedScans {
		oldest := slices.MinFunc(slices.Collect(maps.Values(c.scans)), func(a, b *scan) int { return a.used.Compare(b.used) })
		oldest.cancel()
		maps.DeleteFunc(c.scans, func(_ filter, s *scan) bool { return s == oldest })
	}
	c.scans[f], s.used = s, time.Now()
	return s
}

// dropUnusedFor stops and frees the scans that nobody has asked for in that long. Zero drops all.
func (c *scanCache) dropUnusedFor(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for f, s := range c.scans {
		if time.Since(s.used) >= d {
			s.cancel()
			delete(c.scans, f)
		}
	}
}
