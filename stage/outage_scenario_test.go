package stage_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

var errUnavailable = strategy.Unavailable(errDown)

// scenario sends the numbers from 0 to a simulated service, through a stage with a default breaker.
type scenario struct {
	config   stage.Config[int]
	batching stage.Batching[int]
	via      func(*scenarioRun, stage.Config[int]) // nil means one stage, by Start

	items       int
	gap         time.Duration // between items
	sourceBound int           // the most that the source leaves unfinished; 0 means all
	endsInput   bool          // after the last item; otherwise it stays open, as that of a service does

	takes, failsAfter time.Duration               // of a success, and of a failure; zero means 10 ms
	failing           func(time.Duration) float64 // the share of calls that fail at a time
	upAt              time.Duration               // when the last outage ends
	slow              func(item int) bool         // its call takes ten times as long, and fails if the service is down at its end
	hint              time.Duration               // of the service's failures, if above 0
	bad               func(item int) bool
	badErr            error // nil means an ordinary one
}

// record is what a scenario measures.
type record struct {
	lost      int           // healthy items that gave up
	badAfter  time.Duration // the longest from a bad item's first call until it gave up
	badCalls  int           // the most calls of a bad item
	wasted    int           // calls that the service failed
	recovered time.Duration // from upAt until the first success
	took      time.Duration
}

type scenarioRun struct {
	*scenario
	t          require.TestingT
	serviceErr error
	began      time.Time
	unfinished chan struct{}

	mu sync.Mutex
	record
	random  *rand.Rand
	calls   map[int][]time.Duration
	results map[int]stage.Result[int, struct{}]
	sawUp   bool
}

func down(from, to time.Duration) func(time.Duration) float64 { return failingShare(1, from, to) }

func failingShare(share float64, from, to time.Duration) func(time.Duration) float64 {
	return func(now time.Duration) float64 {
		if from <= now && now < to {
			return share
		}
		return 0
	}
}

func (s *scenario) play(t require.TestingT, serviceErr error, seed uint64) *scenarioRun {
	r := &scenarioRun{
		scenario: s, t: t, serviceErr: serviceErr, began: time.Now(), unfinished: make(chan struct{}, cmp.Or(s.sourceBound, s.items)),
		random: rand.New(rand.NewPCG(seed, 1)), calls: map[int][]time.Duration{}, results: map[int]stage.Result[int, struct{}]{},
	}
	if s.hint > 0 {
		r.serviceErr = strategy.RetryAfter(serviceErr, s.hint)
	}
	c := s.config
	c.Workers, c.Policy.Rand = cmp.Or(c.Workers, 16), strategy.Seeded(seed)
	if c.Group.Breaker == nil && c.Breaker == nil {
		c.Breaker = new(stage.Breaker)
	}
	if s.via != nil {
		s.via(r, c)
	} else {
		r.stream(context.Background(), c, func(int) bool { return true })
	}
	r.took = time.Since(r.began)
	require.Len(t, r.results, s.items)
	return r
}

func (r *scenarioRun) isBad(item int) bool { return r.bad != nil && r.bad(item) }

func (r *scenarioRun) call(_ context.Context, batch []int) (_ []struct{}, err error) {
	r.mu.Lock()
	now, takes := time.Since(r.began), r.takes
	for _, item := range batch {
		r.calls[item] = append(r.calls[item], now)
		if r.isBad(item) {
			err = cmp.Or(r.badErr, errOther)
		}
	}
	if r.slow != nil && r.slow(batch[0]) {
		takes *= 10
		now += takes
	}
	switch {
	case r.failing != nil && r.random.Float64() < r.failing(now):
		err = r.serviceErr
		r.wasted++
	case err == nil && r.upAt > 0 && now >= r.upAt && !r.sawUp:
		r.sawUp, r.recovered = true, now-r.upAt
	}
	r.mu.Unlock()
	if err != nil {
		takes = r.failsAfter
	}
	time.Sleep(cmp.Or(takes, 10*ms))
	return nil, err
}

func (r *scenarioRun) newStage(c stage.Config[int]) *stage.Stage[int, struct{}] {
	if r.batching.Size > 0 {
		return stage.RetryBatch(r.call, r.batching, c)
	}
	return stage.Retry(func(ctx context.Context, item int) (struct{}, error) {
		_, err := r.call(ctx, []int{item})
		return struct{}{}, err
	}, c)
}

// stream sends the items that wanted accepts through a new stage, and notes their results.
func (r *scenarioRun) stream(ctx context.Context, c stage.Config[int], wanted func(int) bool) {
	in, allRead := make(chan int), make(chan struct{})
	results, err := r.newStage(c).Start(ctx, in)
	require.NoError(r.t, err)
	var items []int
	for item := range r.items {
		if wanted(item) {
			items = append(items, item)
		}
	}
	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() {
		defer close(in)
		for _, item := range items {
			time.Sleep(time.Until(r.began.Add(time.Duration(item) * r.gap)))
			r.unfinished <- struct{}{}
			select {
			case in <- item:
			case <-ctx.Done():
				<-r.unfinished
				return
			}
		}
		if !r.endsInput {
			select {
			case <-allRead:
			case <-ctx.Done():
			}
		}
	})
	read := 0
	for result := range results {
		<-r.unfinished
		if result.Outcome != hooks.Canceled {
			r.note(result)
		}
		if read++; read == len(items) {
			close(allRead)
		}
	}
}

func (r *scenarioRun) note(result stage.Result[int, struct{}]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.results[result.Input] = result
	switch calls := r.calls[result.Input]; {
	case !r.isBad(result.Input):
		if result.Outcome.Failed() {
			r.lost++
		}
	case len(calls) > 0:
		r.badAfter, r.badCalls = max(r.badAfter, time.Since(r.began)-calls[0]), max(r.badCalls, len(calls))
	}
}

func viaStagesThatShareABreaker(r *scenarioRun, c stage.Config[int]) {
	var all sync.WaitGroup
	for n := range 5 {
		all.Go(func() { r.stream(context.Background(), c, func(item int) bool { return item%5 == n }) })
	}
	all.Wait()
}

// memoryJournal keeps progress for viaRestartEvery.
type memoryJournal struct{ progress sync.Map }

func (j *memoryJournal) Resume(item int) stage.Progress {
	saved, _ := j.progress.Load(item)
	p, _ := saved.(stage.Progress)
	return p
}

func (j *memoryJournal) Save(_ context.Context, s stage.Status[int]) error {
	j.progress.Store(s.Input, s.Progress)
	return nil
}

func viaRestartEvery(d time.Duration) func(*scenarioRun, stage.Config[int]) {
	return func(r *scenarioRun, c stage.Config[int]) {
		c.Journal = new(memoryJournal)
		for len(r.results) < r.items {
			ctx, cancel := context.WithTimeout(context.Background(), d)
			c.Breaker = new(stage.Breaker)
			r.stream(ctx, c, func(item int) bool { _, done := r.results[item]; return !done })
			cancel()
		}
	}
}

func viaCall(r *scenarioRun, c stage.Config[int]) {
	s := r.newStage(c)
	require.NoError(r.t, s.Open(context.Background()))
	defer s.Close()
	var callers sync.WaitGroup
	defer callers.Wait()
	for item := range r.items {
		callers.Go(func() { r.note(s.CallAll(context.Background(), []int{item})[0]) })
		time.Sleep(r.gap)
	}
}

func everyNth(n int) func(int) bool { return func(item int) bool { return item%n == n/2 } }

func among(items ...int) func(int) bool {
	return func(item int) bool { return slices.Contains(items, item) }
}

func withKeys(n int) stage.Config[int] { return stage.Config[int]{Key: keysOf(n)} }

func inGroups(n int) stage.Config[int] {
	return stage.Config[int]{Group: stage.Grouping[int]{Of: keysOf(n), Breaker: new(stage.BreakerConfig)}}
}

const minute = time.Minute

// Each scenario has the most that it may measure; a zero bound on anything but lost is not
// checked. ordinaryLoses is the bound on lost where the service's errors are ordinary.
var scenarios = map[string]struct {
	scenario
	most            record
	ordinaryLoses   int
	onlyUnavailable bool
}{
	"a backlog meets an outage": {
		scenario: scenario{items: 2000, failing: down(100*ms, minute), upAt: minute},
		most:     record{wasted: 100, recovered: 12 * sec},
	},
	"a steady stream meets a long outage": {
		scenario: scenario{items: 400, gap: 5 * sec, failing: down(12*sec, 30*minute), upAt: 30 * minute},
		most:     record{wasted: 260, recovered: 31 * sec}, ordinaryLoses: 2,
	},
	"slow successes and quick failures, at the end of a job": {
		scenario: scenario{config: stage.Config[int]{Workers: 64}, items: 1000, endsInput: true, takes: 5 * sec, failing: down(12*sec, 132*sec), upAt: 132 * sec},
		most:     record{wasted: 250, recovered: 24 * sec},
	},
	"many small groups meet a short outage": {
		scenario: scenario{config: inGroups(1000), items: 4000, failing: down(0, 10*sec), upAt: 10 * sec},
		most:     record{recovered: 2 * sec},
	},
	"many small groups meet an outage, at the end of a job": {
		scenario: scenario{config: inGroups(100), items: 400, endsInput: true, failing: down(0, minute), upAt: minute},
		most:     record{recovered: 12 * sec},
	},
	"an outage at a job's last three items": {
		scenario:      scenario{items: 20, gap: sec, endsInput: true, failing: down(17*sec, 2*minute), upAt: 2 * minute},
		most:          record{wasted: 100},
		ordinaryLoses: 3,
	},
	// By their failures alone, these look like the items that always time out, below.
	"an outage catches a job's last slow calls, which quick ones have passed": {
		scenario: scenario{items: 16, endsInput: true, takes: 100 * ms, slow: among(3, 4, 5), failing: down(500*ms, 2*minute)}, ordinaryLoses: 3,
	},
	"an outage with one key":    {scenario: scenario{config: withKeys(1), items: 300, failing: down(sec, 5*minute)}, most: record{wasted: 250}, ordinaryLoses: 4},
	"an outage with three keys": {scenario: scenario{config: withKeys(3), items: 600, failing: down(sec, 5*minute)}, most: record{wasted: 200}, ordinaryLoses: 4},
	"an outage under Ordered":   {scenario: scenario{config: stage.Config[int]{Ordered: true, MaxPending: 100}, items: 600, failing: down(100*ms, 5*minute)}, most: record{wasted: 120}},
	"an outage of batches": {
		scenario: scenario{batching: stage.Batching[int]{Size: 50, Linger: sec}, items: 2000, gap: 10 * ms, failing: down(sec, 2*minute), upAt: 2 * minute},
		most:     record{wasted: 100, recovered: 24 * sec},
	},
	"an outage of stages that share a breaker": {
		scenario: scenario{via: viaStagesThatShareABreaker, items: 1000, gap: ms, failing: down(100*ms, 2*minute), upAt: 2 * minute},
		most:     record{wasted: 100, recovered: 24 * sec},
	},
	"restarts in an outage": {
		scenario: scenario{via: viaRestartEvery(20 * sec), items: 100, failing: down(0, 3*minute), upAt: 3 * minute},
		most:     record{wasted: 700, recovered: 4 * sec},
	},
	"callers in an outage are declined, and spare the service": {
		scenario:      scenario{via: viaCall, items: 1000, gap: 20 * ms, failing: down(5*sec, 15*sec), upAt: 15 * sec},
		most:          record{lost: 600, wasted: 50, recovered: 2 * sec},
		ordinaryLoses: 600,
	},
	"a service that flaps": {
		scenario: scenario{items: 1500, gap: 50 * ms, failing: func(now time.Duration) float64 { return float64(now / (3 * sec) % 2) }},
		most:     record{wasted: 400},
	},
	"80% of calls fail for 90 seconds": {
		scenario:        scenario{config: stage.Config[int]{Workers: 64}, items: 4000, failing: failingShare(0.8, 100*ms, 90*sec)},
		most:            record{wasted: 2500},
		onlyUnavailable: true,
	},
	"half of the calls fail":    {scenario: scenario{items: 1500, gap: 5 * ms, failing: failingShare(0.5, 0, time.Hour)}},
	"a tenth of the calls fail": {scenario: scenario{items: 3000, gap: ms, failing: failingShare(0.1, 0, time.Hour)}},
	"hints on the batches of a backfill": {
		scenario: scenario{batching: stage.Batching[int]{Size: 20}, items: 3000, endsInput: true, failing: failingShare(0.7, 0, time.Hour), hint: sec},
	},

	"bad items in a busy stream": {scenario: scenario{items: 2000, gap: 5 * ms, bad: among(100, 700, 701, 1000)}, most: record{badAfter: sec, badCalls: 6}},
	"bad items among chance failures": {
		scenario: scenario{items: 3000, gap: 5 * ms, bad: among(100, 700), failing: failingShare(0.1, 0, time.Hour)},
		most:     record{badAfter: 15 * sec, badCalls: 30},
	},
	"a run of bad items": {
		scenario: scenario{items: 1500, gap: 10 * ms, bad: func(item int) bool { return item >= 100 && item < 400 }},
		most:     record{badAfter: 8 * sec},
	},
	"bad items on a quiet night": {scenario: scenario{items: 12, gap: 10 * minute, bad: among(2, 5, 6, 7)}, most: record{badAfter: 12 * sec, badCalls: 100}},
	"a bad item from a source that gives one at a time": {
		scenario: scenario{items: 50, sourceBound: 1, bad: among(10)}, most: record{badAfter: 12 * sec},
	},
	"a bad item under a single key": {scenario: scenario{config: withKeys(1), items: 50, bad: among(10)}, most: record{badAfter: 12 * sec}},
	"a bad item alone in its group, under Ordered": {
		scenario: scenario{config: stage.Config[int]{Ordered: true, Group: inGroups(1000).Group}, items: 50, bad: among(10)}, most: record{badAfter: 12 * sec},
	},
	"a bad item at the end of a job": {scenario: scenario{items: 50, endsInput: true, bad: among(49)}, most: record{badAfter: 2 * sec}},
	"a bad row in batches that linger, with Isolate": {
		scenario: scenario{batching: stage.Batching[int]{Size: 100, Linger: sec, Isolate: true}, items: 600, gap: 50 * ms, bad: among(19)},
		most:     record{badAfter: 12 * sec},
	},
	"two bad rows in batches, and a row every 3 seconds": {
		scenario: scenario{batching: stage.Batching[int]{Size: 100, Linger: sec}, items: 30, gap: 3 * sec, bad: among(3, 4)},
		most:     record{badAfter: 15 * sec, badCalls: 100},
	},
	"11 bad rows in 3,000, in batches": {
		scenario: scenario{batching: stage.Batching[int]{Size: 100, Linger: 100 * ms}, items: 3000, endsInput: true, bad: everyNth(270)},
		most:     record{took: 15 * sec},
	},
	"a bad item that times out, in a busy stream": {
		scenario: scenario{items: 1500, gap: 10 * ms, bad: among(100), badErr: context.DeadlineExceeded, failsAfter: sec}, most: record{badAfter: 6 * sec},
	},
	"a job in which 1% of the items always time out, none of them among the last": {
		scenario: scenario{config: stage.Config[int]{Workers: 64}, items: 3000, endsInput: true, takes: 200 * ms, bad: func(item int) bool { return item%100 == 0 && item < 2400 }, badErr: context.DeadlineExceeded, failsAfter: sec},
		most:     record{took: minute},
	},
	"an outage at the end of a job with chance failures": {
		scenario:        scenario{items: 1500, endsInput: true, failing: func(now time.Duration) float64 { return max(0.2, down(1100*ms, 2*minute)(now)) }},
		onlyUnavailable: true,
	},
}

// With -v, it prints what each scenario has measured.
func TestOutageScenarios(t *testing.T) {
	t.Parallel()
	for name, s := range scenarios {
		for kind, serviceErr := range map[string]error{"unavailable": errUnavailable, "ordinary": errDown} {
			if kind == "ordinary" && (s.onlyUnavailable || s.failing == nil) {
				continue
			}
			for seed := range uint64(3) {
				virtually(t, fmt.Sprint(name, "/", kind, "/", seed), func(t *testing.T) {
					got, most := s.play(t, serviceErr, seed).record, s.most
					if kind == "ordinary" {
						most.lost = s.ordinaryLoses
					}
					t.Logf("lost %d; bad items gave up after %v and %d calls; %d calls wasted; recovered in %v; took %v",
						got.lost, got.badAfter.Round(ms), got.badCalls, got.wasted, got.recovered.Round(ms), got.took.Round(ms))
					require.LessOrEqual(t, got.lost, most.lost, "healthy items that gave up")
					require.NoError(t, errors.Join(
						atMost("time until a bad item gave up", got.badAfter, most.badAfter), atMost("calls of a bad item", got.badCalls, most.badCalls),
						atMost("calls wasted", got.wasted, most.wasted), atMost("time to recover", got.recovered, most.recovered), atMost("time", got.took, most.took),
					))
				})
			}
		}
	}
}

func atMost[N int | time.Duration](what string, got, most N) error {
	if most > 0 && got > most {
		return fmt.Errorf("%s: %v, where the most is %v", what, got, most)
	}
	return nil
}
