package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/bench/sim"
	"github.com/retrypipe/retrypipe/stage"
)

// What --best tries, beside the scenario's own strategies. Within each list, an earlier value wins a tie.
var (
	searchedAttempts = []stage.AttemptLimit{defaultAttempts, "2", "6", "10", "20", "unlimited", "50"}
	searchedBudgets  = []*stage.BudgetSettings{nil, {Ratio: 0.1}, {Ratio: 0.5, Burst: 100}}
	searchedBreakers = []*stage.BreakerSettings{nil, {}}
	searchedBackoffs = mustParse(
		"exponential(10ms, max=2s, jitter=full)",
		"exponential(100ms, max=5s, jitter=full)",
		"exponential(1s, max=5s, jitter=equal)",
		"exponential(1s, max=30s, jitter=equal)",
		"decorrelated(1s, max=1m)",
		"exponential(5s, max=1m, jitter=equal)",
		"exponential(15s, max=5m, jitter=equal)",
	)
)

// The dimensions of the search.
const (
	breakerDimension = iota
	budgetDimension
	attemptsDimension
	backoffDimension
	dimensions
)

// A choice is an index into the values of each dimension.
type choice [dimensions]int

// search looks for the best settings by coordinate descent: it tries every value of one dimension, keeps the best,
// and goes on to the next, until none improves. Trying every combination would take ten times as long.
type search struct {
	*experiment
	options sim.Options

	breakers []*stage.BreakerSettings
	budgets  []*stage.BudgetSettings
	attempts []stage.AttemptLimit
	backoffs []namedBackoff

	tried    map[choice]*result // nil if it was stopped for making too many calls
	finished atomic.Int64       // how many have been tried, for the progress line
	cores    chan struct{}      // has a value for each choice that is being played
}

// A descent is the part of a search that has one breaker setting. Descents run at the same time and share no results,
// so their speed cannot change what is found.
type descent struct {
	*search
	results map[choice]*result // as search.tried
}

func newSearch(e *experiment, options sim.Options) *search {
	s := &search{
		experiment: e, options: options, tried: map[choice]*result{}, cores: make(chan struct{}, runtime.GOMAXPROCS(0)),
		breakers: searchedBreakers, budgets: searchedBudgets, attempts: searchedAttempts, backoffs: e.strategies,
	}
	if e.given("breaker") {
		s.breakers = []*stage.BreakerSettings{e.settings.Breaker}
	} else if hasBreaker(e.settings) {
		s.breakers = []*stage.BreakerSettings{nil, e.settings.Breaker}
	}
	if e.given(budgetFlags...) {
		s.budgets = []*stage.BudgetSettings{e.settings.Budget}
	}
	if e.given("attempts") {
		s.attempts = []stage.AttemptLimit{e.settings.Attempts}
	}
	if s.backoffs == nil {
		for _, b := range slices.Concat([]namedBackoff{defaultBackoff}, e.scenario.strategies, searchedBackoffs) {
			if !slices.Contains(s.backoffs, b) {
				s.backoffs = append(s.backoffs, b)
			}
		}
	}
	return s
}

func (s *search) sizes() choice {
	return choice{len(s.breakers), len(s.budgets), len(s.attempts), len(s.backoffs)}
}

func (s *search) candidate(c choice) candidate {
	settings, backoff := s.settings, s.backoffs[c[backoffDimension]]
	settings.Breaker, settings.Budget = s.breakers[c[breakerDimension]], s.budgets[c[budgetDimension]]
	settings.Attempts, settings.Backoff = s.attempts[c[attemptsDimension]], &backoff.backoff
	return candidate{backoff.backoff.String(), describeSettings(settings), settings}
}

// run descends once with a breaker and once without, since a breaker changes which other settings are good.
func (s *search) run(ctx context.Context) error {
	stop := every(time.Second, func() { s.report("searching: %d settings tried", s.finished.Load()) })
	defer stop()
	descents, errs := make([]descent, len(s.breakers)), make([]error, len(s.breakers))
	var wg sync.WaitGroup
	for breaker := range descents {
		descents[breaker] = descent{s, map[choice]*result{}}
		wg.Go(func() { errs[breaker] = descents[breaker].descend(ctx, breaker) })
	}
	wg.Wait()
	for _, d := range descents {
		maps.Copy(s.tried, d.results)
	}
	return cmp.Or(errs...)
}

func (d descent) descend(ctx context.Context, breaker int) error {
	// Many attempts and long waits usually deliver everything in few calls, which lets worse trials stop early.
	current := choice{breakerDimension: breaker, attemptsDimension: len(d.attempts) - 1, backoffDimension: len(d.backoffs) - 1}
	if err := d.try(ctx, []choice{current}); err != nil {
		return err
	}
	for improved := true; improved; {
		before := current
		for _, dimension := range []int{backoffDimension, attemptsDimension, budgetDimension} {
			var err error
			current, err = d.bestAlong(ctx, current, dimension)
			if err != nil {
				return err
			}
		}
		improved = current != before
	}
	return nil
}

// bestAlong returns the best of the choices that differ from current in one dimension at most.
func (d descent) bestAlong(ctx context.Context, current choice, dimension int) (choice, error) {
	line := make([]choice, d.sizes()[dimension])
	for i := range line {
		line[i] = current
		line[i][dimension] = i
	}
	if err := d.try(ctx, line); err != nil {
		return current, err
	}
	for _, c := range line {
		if d.results[c] != nil && (d.results[current] == nil || compareResults(*d.results[c], *d.results[current]) < 0) {
			current = c
		}
	}
	return current, nil
}

// try plays the choices that are new, on the cores that are free.
func (d descent) try(ctx context.Context, choices []choice) error {
	options := d.options
	options.AttemptLimit = d.attemptLimit()
	results, errs := make([]*result, len(choices)), make([]error, len(choices))
	var wg sync.WaitGroup
	for i, c := range choices {
		if r, done := d.results[c]; done {
			results[i] = r
			continue
		}
		d.cores <- struct{}{}
		wg.Go(func() {
			r, err := d.play(ctx, d.candidate(c), options)
			if err == nil {
				results[i] = &r
			} else if !errors.Is(err, sim.ErrAttemptLimit) {
				errs[i] = err
			}
			d.finished.Add(1)
			<-d.cores
		})
	}
	wg.Wait()
	for i, c := range choices {
		d.results[c] = results[i]
	}
	return cmp.Or(errs...)
}

// attemptLimit is where a trial can be stopped. Once some settings have delivered all that can be delivered, only
// fewer calls can beat them. The margin allows for the differences between trials.
func (d descent) attemptLimit() int64 {
	const margin, rounding = 1.25, 1e-12
	limit := d.options.AttemptLimit
	for _, r := range d.results {
		if r != nil && r.SuccessRate.Mean >= 1-d.model.undeliverable-rounding {
			limit = min(limit, int64(margin*r.Calls.Mean)+1)
		}
	}
	return limit
}

// ranked returns the choices that were played to the end, best first.
func (s *search) ranked() []choice {
	choices := slices.DeleteFunc(slices.Collect(maps.Keys(s.tried)), func(c choice) bool { return s.tried[c] == nil })
	slices.SortFunc(choices, func(a, b choice) int {
		return cmp.Or(compareResults(*s.tried[a], *s.tried[b]), slices.Compare(a[:], b[:]))
	})
	return choices
}

// compareResults puts first the result that delivers more items, and then the one that makes fewer calls.
func compareResults(a, b result) int {
	return cmp.Or(cmp.Compare(b.SuccessRate.Mean, a.SuccessRate.Mean), cmp.Compare(a.Calls.Mean, b.Calls.Mean))
}
