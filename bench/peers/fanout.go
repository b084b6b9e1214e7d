package main

import (
	"context"
	"fmt"

	"github.com/alitto/pond/v2"
	"github.com/cenkalti/backoff/v7"
	"github.com/panjf2000/ants/v2"
	"golang.org/x/sync/errgroup"

	"github.com/retrypipe/retrypipe/stage"
)

func double(_ context.Context, item int) (int, error) { return 2 * item, nil }

func mapSlices() {
	for _, size := range []int{scaled(1_000_000), 10} {
		items, times := make([]int, size), max(scaled(100_000)/size, 1)
		for i := range items {
			items[i] = i
		}
		compare(fmt.Sprintf("%d items, no failures", size), speed,
			repeated("retrypipe", times, size, func() { stageMap(items) }),
			repeated("errgroup + cenkalti", times, size, func() { errgroupMap(items) }))
	}
}

func stageMap(items []int) {
	results := must(stage.Map(context.Background(), items, double, config{Workers: workers}))
	for i, item := range items {
		expect(results[i].Value, 2*item)
	}
}

func errgroupMap(items []int) {
	group, ctx := errgroup.WithContext(context.Background())
	group.SetLimit(workers)
	values := make([]int, len(items))
	for i, item := range items {
		group.Go(func() (err error) {
			values[i], err = backoff.Retry(ctx, func() (int, error) { return double(ctx, item) }, cenkaltiTries, cenkaltiNoLimit)
			return err
		})
	}
	check(group.Wait())
	for i, item := range items {
		expect(values[i], 2*item)
	}
}

// sharedCalls times callers who each make one call after another, and wait for its value.
// For ants, each has one reply channel for all its calls.
func sharedCalls() {
	type request struct {
		item  int
		reply chan int
	}
	ctx := context.Background()
	ours, ponds := stage.Retry(double, config{Workers: workers}), pond.NewResultPool[int](workers)
	check(ours.Open(ctx))
	antPool := must(ants.NewPoolWithFuncGeneric(workers, func(r request) { r.reply <- must(double(ctx, r.item)) }, ants.WithPreAlloc(true)))

	for _, callers := range []int{64, 1} {
		each := max(scaled(300_000)/callers, 1)
		timed := func(name string, call func(request) int) contender {
			return repeated(name, 1, callers*each, func() {
				together(callers, func() {
					reply := make(chan int, 1)
					for item := range each {
						expect(call(request{item, reply}), 2*item)
					}
				})
			})
		}
		compare(fmt.Sprintf("from %d goroutines, no failures", callers), speed,
			timed("retrypipe", func(r request) int { return must(ours.Call(ctx, r.item)) }),
			timed("ants, with a reply channel", func(r request) int {
				check(antPool.Invoke(r))
				return <-r.reply
			}),
			timed("pond", func(r request) int {
				return must(ponds.SubmitErr(func() (int, error) { return double(ctx, r.item) }).Wait())
			}))
	}
}
