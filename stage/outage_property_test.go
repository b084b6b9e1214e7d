package stage_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// parcel is an item that is bad, or fails once by chance, or is healthy.
type parcel struct {
	id               int
	key, group       string
	bad, unluckyOnce bool
	unlucky          atomic.Bool // its one random failure is still to come
}

// outageTrial is one random run of a stage through outages.
type outageTrial struct {
	config   stage.Config[*parcel]
	batching stage.Batching[*parcel]
	parcels  []*parcel
	gap      time.Duration
	takes    time.Duration
	outages  [][2]time.Duration // from and to
	began    time.Time
}

type parcelJournal struct{}

func (parcelJournal) Resume(*parcel) stage.Progress                     { return stage.Progress{} }
func (parcelJournal) Save(context.Context, stage.Status[*parcel]) error { return nil }

func drawOutageTrial(t *rapid.T) *outageTrial {
	on := func(label string) bool { return rapid.Bool().Draw(t, label) }
	tr := &outageTrial{gap: oneOf(t, "gap", 0, 10*ms, sec), takes: oneOf(t, "takes", 0, 5*ms, 300*ms)}
	c := &tr.config
	c.Workers, c.MaxPending, c.Adaptive = oneOf(t, "workers", 1, 4, 64), oneOf(t, "max pending", 0, 40), on("adaptive")
	c.Policy.Rand, c.Breaker = strategy.Seeded(1), new(stage.Breaker)
	if on("keys") {
		c.Key, c.Dedupe = func(p *parcel) string { return p.key }, on("dedupe")
	}
	c.Ordered = !c.Dedupe && on("ordered")
	if on("groups") {
		c.Group = stage.Grouping[*parcel]{Of: func(p *parcel) string { return p.group }, Workers: oneOf(t, "group workers", 0, 2), Every: oneOf(t, "every", 0, ms)}
		if on("a breaker for each group") {
			c.Breaker, c.Group.Breaker = nil, new(stage.BreakerConfig)
		}
	}
	if on("limiter") {
		c.Limiter = limiterFunc(func(ctx context.Context) error { return clockutil.Sleep(ctx, nil, ms) })
	}
	if on("journal") {
		c.Journal = parcelJournal{}
	}
	if on("batches") {
		tr.batching = stage.Batching[*parcel]{Size: oneOf(t, "size", 3, 20), Linger: oneOf(t, "linger", 0, 50*ms), SameKey: on("same key"), Isolate: on("isolate")}
	}

	badEvery, unluckyEvery := oneOf(t, "bad", 1000, 29, 7), oneOf(t, "unlucky", 1000, 5)
	for id := range rapid.IntRange(1, 150).Draw(t, "items") {
		p := &parcel{id: id, key: strconv.Itoa(id % 23), group: strconv.Itoa(id % 23 % 3), bad: id%badEvery == 3, unluckyOnce: id%unluckyEvery == 1}
		p.unlucky.Store(p.unluckyOnce)
		tr.parcels = append(tr.parcels, p)
	}
	// An item can tell an outage from its own fault only if the service stays up for a while in between.
	var at time.Duration
	for range rapid.IntRange(1, 2).Draw(t, "outages") {
		from := at + oneOf(t, "up for", 0, 30*ms, 2*sec)
		to := from + oneOf(t, "down for", 500*ms, 10*sec, 10*time.Minute)
		tr.outages, at = append(tr.outages, [2]time.Duration{from, to}), to+2*time.Minute
	}
	return tr
}

func (tr *outageTrial) call(batch []*parcel) error {
	time.Sleep(tr.takes)
	for _, o := range tr.outages {
		if now := time.Since(tr.began); o[0] <= now && now < o[1] {
			return errUnavailable
		}
	}
	errs := make([]error, len(batch))
	for i, p := range batch {
		if p.bad || p.unlucky.Swap(false) {
			errs[i] = errOther
		}
	}
	if tr.batching.Size == 0 || tr.batching.Isolate {
		return errors.Join(errs...)
	}
	return &stage.BatchError{Errs: errs}
}

func (tr *outageTrial) run(t *rapid.T) {
	s := stage.Retry(func(_ context.Context, p *parcel) (struct{}, error) { return struct{}{}, tr.call([]*parcel{p}) }, tr.config)
	if tr.batching.Size > 0 {
		s = stage.RetryBatch(func(_ context.Context, batch []*parcel) ([]struct{}, error) { return nil, tr.call(batch) }, tr.batching, tr.config)
	}
	in := make(chan *parcel)
	tr.began = time.Now()
	results, err := s.Start(context.Background(), in)
	require.NoError(t, err)
	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() {
		defer close(in)
		for _, p := range tr.parcels {
			in <- p
			time.Sleep(tr.gap)
		}
		time.Sleep(time.Until(tr.began.Add(tr.outages[len(tr.outages)-1][1] + time.Minute)))
	})

	var all []stage.Result[*parcel, struct{}]
	for r := range results {
		all = append(all, r)
	}
	require.Len(t, all, len(tr.parcels))
	for _, r := range all {
		if r.Outcome != hooks.Superseded {
			require.Equal(t, r.Input.bad, r.Outcome.Failed(), "item %d: %v after %d attempts: %v", r.Input.id, r.Outcome, r.Attempts, r.Err)
		}
	}
}

// With any mix of settings, no healthy item gives up because of an outage, every bad
// one ends, and the stage ends.
func TestAnyMixOfOutagesAndBadItems(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, drawOutageTrial(t).run) })
}

// Whenever callers leave, each gets its own answer or its context's error, no call
// starts for one that has left, and nothing stays in the stage.
func TestCallersThatLeaveAtAnyMoment(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := stage.Config[*visit]{Workers: oneOf(t, "workers", 1, 4), MaxPending: oneOf(t, "max pending", 0, 3), Policy: every(ms)}
		if rapid.Bool().Draw(t, "keys") {
			c.Key = func(v *visit) string { return strconv.Itoa(v.id % 3) }
		}
		if rapid.Bool().Draw(t, "breaker") {
			c.Breaker = stage.NewBreaker(stage.BreakerConfig{Threshold: 3, Cooldown: 2 * ms})
		}
		if rapid.Bool().Draw(t, "hooks") {
			c.Policy.Hooks.OnGiveUp = func(context.Context, hooks.Event) { time.Sleep(ms) }
		}
		size, closeAfter := oneOf(t, "size", 0, 3), oneOf(t, "close after", 5*ms, time.Hour)
		plans := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) visitPlan {
			return visitPlan{oneOf(t, "gap", 0, ms), oneOf(t, "patience", 0, ms, 2*ms, 5*ms, sec), oneOf(t, "takes", 0, ms, 3*ms), oneOf(t, "failures", 0, 0, 1, 9), oneOf(t, "items", 1, 1, 5)}
		}), 1, 40).Draw(t, "callers")
		rapid.SyncTest(t, func(t *rapid.T) { runCallers(t, c, size, closeAfter, plans) })
	})
}

type visitPlan struct {
	gap, patience, takes time.Duration
	failures, items      int
}

type visit struct {
	visitPlan
	id       int
	deadline time.Time
	calls    int
}

func runCallers(t *rapid.T, c stage.Config[*visit], size int, closeAfter time.Duration, plans []visitPlan) {
	var faults atomic.Int64
	serve := func(ctx context.Context, batch []*visit) ([]int, error) {
		ids, errs := make([]int, len(batch)), make([]error, len(batch))
		for i, v := range batch {
			if time.Now().After(v.deadline) {
				faults.Add(1)
			}
			ids[i] = v.id
			v.calls++
			if v.calls <= v.failures {
				errs[i] = errDown
			}
		}
		if err := clockutil.Sleep(ctx, nil, batch[0].takes); err != nil || size == 0 {
			return ids, errors.Join(err, errs[0])
		}
		return ids, &stage.BatchError{Errs: errs}
	}
	s := stage.Retry(func(ctx context.Context, v *visit) (int, error) {
		ids, err := serve(ctx, []*visit{v})
		return ids[0], err
	}, c)
	if size > 0 {
		s = stage.RetryBatch(serve, stage.Batching[*visit]{Size: size, Linger: ms, SameKey: true}, c)
	}
	require.NoError(t, s.Open(context.Background()))
	closer := time.AfterFunc(closeAfter, func() { s.Close() })

	var callers sync.WaitGroup
	for n, plan := range plans {
		time.Sleep(plan.gap)
		callers.Go(func() {
			deadline := time.Now().Add(plan.patience)
			ctx, cancel := context.WithDeadline(context.Background(), deadline)
			defer cancel()
			var visits []*visit
			for i := range plan.items {
				visits = append(visits, &visit{visitPlan: plan, id: 10*n + i, deadline: deadline})
			}
			for i, r := range s.CallAll(ctx, visits) {
				if r.Input != visits[i] || r.Outcome == hooks.Pending || (r.Err == nil) != (r.Outcome == hooks.Succeeded) ||
					(r.Err == nil && r.Value != visits[i].id) || time.Now().After(deadline) {
					faults.Add(1)
				}
			}
		})
	}
	callers.Wait()
	time.Sleep(sec)
	require.Zero(t, s.Stats().Pending)
	closer.Stop()
	s.Close()
	require.Zero(t, faults.Load())
}
