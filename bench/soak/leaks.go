package main

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
)

// heapSlack is how far the live heap may be above its start while no round runs.
const heapSlack = 2 << 20

func checkGoroutines(limit *atomic.Int64) error {
	return soon(func() error {
		if n, most := runtime.NumGoroutine(), int(limit.Load()); n > most {
			return fmt.Errorf("there are %d goroutines; the limit is %d", n, most)
		}
		return nil
	})
}

func checkHeap(atStart uint64) error {
	return soon(func() error {
		if now := liveHeap(); now > atStart+heapSlack {
			return fmt.Errorf("the heap has grown from %d to %d bytes", atStart, now)
		}
		return nil
	})
}

// soon returns nil once check does. The goroutines of timers that have just fired
// take a moment to go, and the runtime keeps a stopped timer, with all that its
// function refers to, until it next tidies its timers.
func soon(check func() error) (err error) {
	deadline := time.Now().Add(10 * time.Second)
	for err = check(); err != nil && time.Now().Before(deadline); err = check() {
		time.Sleep(time.Millisecond)
	}
	return err
}

func liveHeap() uint64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return m.HeapAlloc
}
