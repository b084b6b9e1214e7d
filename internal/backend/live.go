package backend

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

var errorOf = map[Outcome]error{
	Flaked:   errors.New("backend: failed"),
	Refused:  errors.New("backend: refused"),
	TimedOut: errors.New("backend: timed out"),
}

// Live is a [Server] for goroutines, whose calls sleep until their reply. Under testing/synctest that takes no time.
type Live struct {
	started time.Time
	mu      sync.Mutex
	server  *Server
}

// Start starts a run now.
func (b Backend) Start() *Live { return &Live{started: time.Now(), server: b.Open()} }

// Call makes a call and waits for its reply.
func (l *Live) Call() error {
	l.mu.Lock()
	reply := l.server.Call(time.Since(l.started))
	l.mu.Unlock()
	time.Sleep(reply.After)
	if reply.Hint > 0 {
		return strategy.RetryAfter(errorOf[reply.Outcome], reply.Hint)
	}
	return errorOf[reply.Outcome]
}

// Score scores the calls so far.
func (l *Live) Score() Score {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.server.Score()
}

// Feed gives s endless items for a time, and then stops it. It returns how many items gave up.
func Feed(s *stage.Stage[int, int], length time.Duration) (gaveUp int, err error) {
	ctx, stop := context.WithTimeout(context.Background(), length)
	defer stop()
	items := make(chan int, 256)
	results, err := s.Start(ctx, items)
	if err != nil {
		return 0, err
	}
	var feeder sync.WaitGroup
	feeder.Go(func() {
		for item := 0; ; item++ {
			select {
			case items <- item:
			case <-ctx.Done():
				return
			}
		}
	})
	for r := range results {
		if r.Outcome != hooks.Succeeded && r.Outcome != hooks.Canceled {
			gaveUp++
		}
	}
	s.Close()
	feeder.Wait()
	return gaveUp, nil
}
