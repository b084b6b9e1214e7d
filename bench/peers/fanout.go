package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/alitto/pond/v2"
	"github.com/cenkalti/backoff/v7"
	"github.com/panjf2000/ants/v2"
	"golang.org/x/sync/errgroup"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/stage"
)

const fanOutWorkers = 64

func init() {
	suites = append(suites, suite{"map", 62, mapSuite}, suite{"call", 63, callSuite}, suite{"overload", 64, overloadSuite})
}

func double(_ context.Context, item int) (int, error) { return 2 * item, nil }

func checkDoubled(item, value int) error {
	if value != 2*item {
		return fmt.Errorf("item %d has the value %d", item, value)
	}
	return nil
}

func mapSuite(h *harness) error {
	for _, size := range []int{h.size(1_000_000), 10} {
		items, times := make([]int, size), max(h.size(100_000)/size, 1)
		for i := range items {
			items[i] = i
		}
		timed := func(name string, run func([]int) error) contender {
			return contender{name, func() ([]float64, error) {
				return rate(times*size, func() (err error) {
					for i := 0; i < times && err == nil; i++ {
						err = run(items)
					}
					return err
				})
			}}
		}
		if err := h.compare(fmt.Sprintf("map: %d items, no failures", size), itemsPerSecond,
			timed("retrypipe", stageMap), timed("errgroup + cenkalti", errgroupMap)); err != nil {
			return err
		}
	}
	return nil
}

func stageMap(items []int) error {
	results, err := stage.Map(context.Background(), items, double, stage.Config[int]{Workers: fanOutWorkers})
	for i := 0; i < len(results) && err == nil; i++ {
		err = checkDoubled(items[i], results[i].Value)
	}
	return err
}

func errgroupMap(items []int) error {
	group, ctx := errgroup.WithContext(context.Background())
	group.SetLimit(fanOutWorkers)
	values := make([]int, len(items))
	for i, item := range items {
		group.Go(func() (err error) {
			values[i], err = backoff.Retry(ctx, func() (int, error) { return double(ctx, item) }, cenkaltiTries, cenkaltiNoLimit)
			return err
		})
	}
	err := group.Wait()
	for i := 0; i < len(values) && err == nil; i++ {
		err = checkDoubled(items[i], values[i])
	}
	return err
}

// A sharedPool gives each caller a function that makes one call and waits for its value.
type sharedPool func() (newCaller func() func(int) (int, error), stop func(), err error)

func callSuite(h *harness) error {
	for _, callers := range []int{64, 1} {
		each := max(h.size(300_000)/callers, 1)
		timed := func(name string, open sharedPool) contender {
			return contender{name, func() ([]float64, error) {
				newCaller, stop, err := open()
				if err != nil {
					return nil, err
				}
				defer stop()
				return rate(callers*each, func() error { return callFromMany(newCaller, callers, each) })
			}}
		}
		if err := h.compare(fmt.Sprintf("call: from %d goroutines, no failures", callers), itemsPerSecond,
			timed("retrypipe", sharedStage(context.Background())),
			timed("ants, with a reply channel", sharedAnts), timed("pond", sharedPond)); err != nil {
			return err
		}
	}
	return nil
}

func callFromMany(newCaller func() func(int) (int, error), callers, each int) error {
	var group errgroup.Group
	for range callers {
		group.Go(func() (err error) {
			call := newCaller()
			for item := 0; item < each && err == nil; item++ {
				var value int
				if value, err = call(item); err == nil {
					err = checkDoubled(item, value)
				}
			}
			return err
		})
	}
	return group.Wait()
}

func sharedStage(ctx context.Context) sharedPool {
	return func() (func() func(int) (int, error), func(), error) {
		s := stage.Retry(double, stage.Config[int]{Workers: fanOutWorkers})
		call := func(item int) (int, error) { return s.Call(ctx, item) }
		return func() func(int) (int, error) { return call }, func() { s.Close() }, s.Open(ctx)
	}
}

// sharedAnts lets each caller use one reply channel for all its calls.
func sharedAnts() (func() func(int) (int, error), func(), error) {
	type request struct {
		item  int
		reply chan int
	}
	p, err := ants.NewPoolWithFuncGeneric(fanOutWorkers, func(r request) {
		value, _ := double(context.Background(), r.item) // It does not fail.
		r.reply <- value
	}, ants.WithPreAlloc(true))
	return func() func(int) (int, error) {
		reply := make(chan int, 1)
		return func(item int) (int, error) {
			if err := p.Invoke(request{item, reply}); err != nil {
				return 0, err
			}
			return <-reply, nil
		}
	}, p.Release, err
}

func sharedPond() (func() func(int) (int, error), func(), error) {
	p := pond.NewResultPool[int](fanOutWorkers)
	call := func(item int) (int, error) {
		return p.SubmitErr(func() (int, error) { return double(context.Background(), item) }).Wait()
	}
	return func() func(int) (int, error) { return call }, p.StopAndWait, nil
}

// overloadSuite offers 1.5 times what 32 workers can serve, with a deadline of ten calls' time.
func overloadSuite(h *harness) error {
	const workers, takes = 32, 20 * ms
	length := time.Duration(h.size(3000)) * ms
	var busy atomic.Int64 // the time of the calls that were of use
	serve := func(ctx context.Context, _ int) (time.Duration, error) {
		began := time.Now()
		err := clockutil.Sleep(ctx, nil, takes/2+rand.N(takes))
		return time.Since(began), err
	}
	timed := func(name string, open func() (call func(context.Context) (time.Duration, error), stop func(), err error)) contender {
		return contender{name, func() ([]float64, error) {
			call, stop, err := open()
			if err != nil {
				return nil, err
			}
			defer stop()
			busy.Store(0)
			var callers sync.WaitGroup
			began := time.Now()
			for at := time.Duration(0); at < length; at += takes * 2 / (3 * workers) {
				time.Sleep(at - time.Since(began))
				callers.Go(func() {
					ctx, cancel := context.WithTimeout(context.Background(), 10*takes)
					defer cancel()
					if took, err := call(ctx); err == nil {
						busy.Add(int64(took))
					}
				})
			}
			callers.Wait()
			return []float64{100 * float64(busy.Load()) / float64(workers*time.Since(began))}, nil
		}}
	}
	return h.compare("overload: 1.5 times the load, with deadlines", []metric{{"% of the possible goodput", true}},
		timed("retrypipe", func() (func(context.Context) (time.Duration, error), func(), error) {
			s := stage.Retry(serve, stage.Config[int]{Workers: workers})
			return func(ctx context.Context) (time.Duration, error) { return s.Call(ctx, 0) }, func() { s.Close() }, s.Open(context.Background())
		}),
		timed("a semaphore", func() (func(context.Context) (time.Duration, error), func(), error) {
			slots := make(semaphore, workers)
			return func(ctx context.Context) (time.Duration, error) {
				select {
				case slots <- struct{}{}:
					defer slots.release()
					return serve(ctx, 0)
				case <-ctx.Done():
					return 0, ctx.Err()
				}
			}, func() {}, nil
		}))
}
