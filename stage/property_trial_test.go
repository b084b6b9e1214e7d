package stage_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

const (
	trialAttempts = 3
	trialHint     = 7 * ms
	trialPoll     = 4 * ms
)

// task is an item that knows what each of its attempts will do.
type task struct {
	id                  int
	key, group          string
	weight, priority    int
	notBefore, deadline time.Duration // from the start of the trial; zero means none
	gap, takes          time.Duration
	plan                [trialAttempts]string

	resumed stage.Progress

	calls, ends, saves int
	startedOver        []int // after so many calls
	failedAt           time.Time
	last               string
}

// step is what its next call does. After its plan it fails.
func (k *task) step() string {
	if k.calls >= trialAttempts {
		return "fail"
	}
	return k.plan[k.calls]
}

// fate is how a task ends if nothing else interferes.
func (k *task) fate() hooks.Outcome {
	for _, step := range k.plan[min(k.resumed.Attempts, trialAttempts):] {
		if outcome, ok := map[string]hooks.Outcome{"ok": hooks.Succeeded, "permanent": hooks.Declined, "panic": hooks.Panicked}[step]; ok {
			return outcome
		}
	}
	return hooks.Exhausted
}

type meddling struct {
	after     time.Duration
	what, key string
}

// trial is one random run of a stage, and the referee of its calls.
type trial struct {
	config    stage.Config[*task]
	batching  stage.Batching[*task] // Size is zero for a plain stage
	tooLarge  int                   // a batch above this is refused
	delay     time.Duration
	tasks     []*task
	meddlings []meddling
	readTime  time.Duration
	readLimit int
	// inputStaysOpen closes the input only after the last result, so that the stage must
	// get on without the help of that.
	inputStaysOpen bool

	began time.Time
	stage *stage.Stage[*task, int]
	spy   *spyClock

	mu                  sync.Mutex
	faults              []string
	running             map[string]int // calls, by "", "key K" and "group G"
	newest              map[string]int
	started, hinted     map[string]time.Time // by group
	pausedAt, stoppedAt time.Time
	hurried             bool
}

func (tr *trial) Resume(k *task) stage.Progress { return k.resumed }

func (tr *trial) hasBreaker() bool { return tr.config.Breaker != nil || tr.config.Group.Breaker != nil }

func (tr *trial) Save(_ context.Context, s stage.Status[*task]) error {
	if s.State == stage.Done {
		time.Sleep(s.Input.gap)
		s.Input.saves++
	}
	return nil
}

// timeOf returns the time that is d after the start of the trial, or none for zero.
func (tr *trial) timeOf(d time.Duration) time.Time {
	if d == 0 {
		return time.Time{}
	}
	return tr.began.Add(d)
}

func (tr *trial) check(ok bool, fault string, args ...any) {
	if !ok {
		tr.faults = append(tr.faults, fmt.Sprintf(fault, args...))
	}
}

// enter checks that a call may start now, and returns what it counts as running.
func (tr *trial) enter(batch []*task) (claims []string) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	c, now, group := &tr.config, time.Now(), batch[0].group
	claim := func(name string, limit int) {
		claims = append(claims, name)
		tr.running[name]++
		tr.check(limit == 0 || tr.running[name] <= limit, "too many calls of %q", name)
	}
	claim("", c.Workers)
	tr.check(tr.stoppedAt.IsZero() || !now.After(tr.stoppedAt), "a call after the stop")
	// A call that is admitted may still wait for the journal.
	if c.Journal == nil {
		tr.check(tr.pausedAt.IsZero() || !now.After(tr.pausedAt), "a call during a pause")
	}
	if c.Group.Of != nil {
		claim("group "+group, c.Group.Workers)
		if since := now.Sub(tr.hinted[group]); c.Journal == nil {
			tr.check(since == 0 || since >= trialHint, "group %s called %v after a hint", group, since)
		}
		tr.check(now.Sub(tr.started[group]) >= c.Group.Every, "group %s called too soon", group)
		tr.started[group] = now
	}
	weight := 0
	keys := map[string]bool{}
	for _, k := range batch {
		weight += k.weight
		tr.check(!k.resumed.Running || k.calls > k.resumed.Attempts || (len(batch) == 1 && tr.running[""] == 1), "task %d does not run alone", k.id)
		tr.check(c.Group.Of == nil || k.group == group, "groups are mixed")
		if c.Key != nil && k.key != "" {
			if !keys[k.key] || !tr.batching.SameKey {
				claim("key "+k.key, 1)
				tr.check(k.id >= tr.newest[k.key], "task %d after %d", k.id, tr.newest[k.key])
				tr.newest[k.key], keys[k.key] = k.id, true
			}
		}
		least := tr.delay
		if k.last == "again" {
			least = trialPoll
		}
		if tr.hurried || (tr.hasBreaker() && k.resumed.Attempts > 0) { // A resumed item may be held with no earlier delay.
			least = 0
		}
		since := now.Sub(tr.began)
		tr.check(c.NotBefore == nil || since >= k.notBefore, "task %d is called before its time", k.id)
		tr.check(c.Deadline == nil || k.deadline == 0 || since < k.deadline, "task %d is called after its deadline", k.id)
		if k.last == "hint" {
			least += trialHint
		}
		tr.check(now.Sub(k.failedAt) >= least, "task %d is retried early", k.id)
	}
	tr.check(len(batch) <= max(tr.batching.Size, 1), "a batch of %d", len(batch))
	tr.check(tr.batching.Weight == nil || len(batch) == 1 || weight <= tr.batching.MaxWeight, "a weight of %d", weight)
	return claims
}

func (tr *trial) call(ctx context.Context, batch []*task) (ids []int, errs []error) {
	claims := tr.enter(batch)
	err := clockutil.Sleep(ctx, nil, batch[0].takes)
	tr.mu.Lock()
	defer tr.mu.Unlock()
	for _, name := range claims {
		tr.running[name]--
	}
	if tr.tooLarge > 0 && len(batch) > tr.tooLarge {
		return nil, nil
	}
	if slices.ContainsFunc(batch, func(k *task) bool { return k.step() == "panic" }) {
		for _, k := range batch {
			k.last = k.step()
			k.calls++
		}
		panic("bug")
	}
	failedKeys := map[string]bool{}
	for _, k := range batch {
		ids = append(ids, k.id)
		if failedKeys[k.key] { // It will be sent again, whatever is said of it.
			errs = append(errs, nil)
			continue
		}
		k.last, k.failedAt = k.step(), time.Now()
		k.calls++
		own := map[string]error{"fail": errDown, "permanent": strategy.Permanent(errDown), "hint": strategy.RetryAfter(errDown, trialHint)}[k.last]
		if k.last == "again" {
			own, k.startedOver = strategy.Again(trialPoll), append(k.startedOver, k.calls)
		}
		errs = append(errs, errors.Join(err, own))
		failedKeys[k.key] = errs[len(errs)-1] != nil && tr.config.Key != nil && k.key != ""
		if k.last == "hint" {
			tr.hinted[k.group] = time.Now()
		}
	}
	return ids, errs
}

func (tr *trial) build() *stage.Stage[*task, int] {
	if tr.batching.Size == 0 {
		return stage.Retry(func(ctx context.Context, k *task) (int, error) {
			ids, errs := tr.call(ctx, []*task{k})
			return ids[0], errs[0]
		}, tr.config)
	}
	return stage.RetryBatch(func(ctx context.Context, batch []*task) ([]int, error) {
		if ids, errs := tr.call(ctx, batch); ids != nil {
			return ids, &stage.BatchError{Errs: errs}
		}
		return nil, stage.ErrTooLarge
	}, tr.batching, tr.config)
}

func (tr *trial) meddle(m meddling, stop func()) {
	time.Sleep(m.after)
	tr.mu.Lock()
	defer tr.mu.Unlock()
	switch m.what {
	case "pause":
		tr.config.Gate.Pause()
		tr.pausedAt = time.Now()
	case "resume":
		tr.pausedAt = time.Time{}
		tr.config.Gate.Resume()
	case "retry":
		tr.hurried = true
		tr.stage.RetryNow(m.key)
	case "retry all":
		tr.hurried = true
		tr.stage.RetryAll()
	case "withdraw":
		tr.stage.Cancel(m.key)
	case "fewer workers":
		tr.stage.SetWorkers(tr.config.Workers / 2)
	case "stop":
		stop()
		tr.stoppedAt = time.Now()
	}
	s := tr.stage.Stats()
	most := tr.stage.MaxPending()
	if tr.config.Dedupe { // A full stage takes a successor for each running item, and some replacements.
		most += tr.config.Workers*max(tr.batching.Size, 1) + most/4 + 1
	}
	tr.check(s.Pending <= most && len(tr.stage.Items()) <= most, "%d pending", s.Pending)
	tr.check(min(s.Ready, s.Running, s.Waiting) >= 0 && s.Ready+s.Running+s.Waiting <= s.Pending, "stats %+v", s)
}

// run returns the results, and the number of tasks that the stage took in.
func (tr *trial) run(t *rapid.T) (all []stage.Result[*task, int], sent int) {
	ctx, stop := context.WithCancel(context.Background())
	in := make(chan *task)
	tr.began, tr.stage = time.Now(), tr.build()
	results, err := tr.stage.Start(ctx, in)
	require.NoError(t, err)

	var others sync.WaitGroup
	defer others.Wait()
	defer stop()
	sending, allOut := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(sending)
		defer close(in)
		for _, k := range tr.tasks {
			time.Sleep(k.gap)
			select {
			case in <- k:
				sent++
			case <-ctx.Done():
				return
			}
		}
		if tr.inputStaysOpen {
			select {
			case <-allOut:
			case <-ctx.Done():
			}
		}
	}()
	others.Go(func() {
		for _, m := range append(tr.meddlings, meddling{after: ms, what: "resume"}) {
			tr.meddle(m, stop)
		}
	})
	for r := range results {
		all = append(all, r)
		if len(all) == tr.readLimit {
			break
		}
		if len(all) == len(tr.tasks) {
			close(allOut)
		}
		time.Sleep(tr.readTime)
	}
	all = append(all, tr.stage.Close()...)
	stop()
	<-sending
	return all, sent
}
