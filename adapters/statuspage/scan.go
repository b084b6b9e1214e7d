package statuspage

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/internal/guard"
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
	cancel context.CancelFunc
	done   chan struct{}
	used   time.Time // guarded by scanCache.mu

	mu      sync.Mutex
	tally   *tally   // nil once it is done
	result  *summary // until then, that of the scan before, or nil
	expires time.Time
}

func startScan(ctx context.Context, source backend, f filter, previous *summary) *scan {
	ctx, cancel := context.WithCancel(ctx)
	s := &scan{cancel: cancel, done: make(chan struct{}), tally: newTally(), result: previous}
	m := newMatcher(f)
	visit := func(item *inspect.Item) {
		if s.tally.Scanned%yieldEvery == 0 {
			runtime.Gosched()
		}
		matched := m.match(item)
		s.mu.Lock()
		s.tally.add(item, matched, m)
		s.mu.Unlock()
	}
	go guard.Run(func() { s.finish(ctx, source.each(ctx, f.Dead, visit)) },
		func(p *guard.Panic) { s.finish(ctx, fmt.Errorf("panic: %v", p.Value)) })
	return s
}

func (s *scan) finish(ctx context.Context, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.result, s.tally = s.tally.summarize(), nil
	s.result.Complete = err == nil
	if ctx.Err() == nil { // Viewers who still wait for a canceled scan get a partial result, not an error.
		s.result.Error = shownText(err)
	}
	s.expires = time.Now().Add(max(reuseFactor*time.Since(s.result.Time), minReuse))
	s.cancel()
	close(s.done)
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
	if s.result == nil {
		return s.tally.summarize()
	}
	return s.result
}

func (s *scan) hasExpired() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tally == nil && !time.Now().Before(s.expires)
}

// scanCache lets the viewers of one source share scans. Without it, each update of an
// open page would read every item again (BenchmarkMillionItems/refresh).
type scanCache struct {
	mu    sync.Mutex
	scans map[filter]*scan
}

// get returns a scan of a list that is under way or fresh. It starts one if there is none.
func (c *scanCache) get(source backend, f filter, dead bool) *scan {
	f.Dead = dead
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.scans[f]
	if s == nil && len(c.scans) == maxCachedScans {
		oldest := slices.MinFunc(slices.Collect(maps.Keys(c.scans)), func(a, b filter) int { return c.scans[a].used.Compare(c.scans[b].used) })
		c.scans[oldest].cancel()
		delete(c.scans, oldest)
	}
	if s == nil {
		s = startScan(context.Background(), source, f, nil)
	} else if s.hasExpired() {
		s = startScan(context.Background(), source, f, s.result)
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
