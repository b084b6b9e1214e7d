package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"runtime"
	"slices"
	"sync"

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
	pacingDimension = iota
	breakerDimension
	budgetDimension
	attemptsDimension
	backoffDimension
	dimensions
)

// A choice is an index into the values of each dimension.
type choice [dimensions]int

// pacing is how a stage keeps under a rate limit, if it does.
type pacing struct {
	adaptive *bool
	limiter  float64
}

// search looks for the best settings by coordinate descent: it tries every value of one dimension, keeps the best,
// and goes on to the next, until none improves. Trying every combination would take ten times as long.
type search struct {
	*experiment
	options sim.Options

	pacings  []pacing
	breakers []*stage.BreakerSettings
	budgets  []*stage.BudgetSettings
	attempts []stage.AttemptLimit
	backoffs []namedBackoff

	tried map[choice]*result // nil if it was stopped for making too many calls
}

func newSearch(e *experiment, options sim.Options) *search {
	s := &search{
		experiment: e, options: options, tried: map[choice]*result{}, pacings: []pacing{{e.settings.Adaptive, e.limiter}},
		breakers: searchedBreakers, budgets: searchedBudgets, attempts: searchedAttempts, backoffs: e.strategies,
	}
	if limit := e.model.rateLimit; limit > 0 {
		if !e.given("adaptive") && !isAdaptive(e.settings) {
			s.pacings = append(s.pacings, pacing{new(true), e.limiter})
		}
		if !e.given("limiter") {
			s.pacings = append(s.pacings, pacing{e.settings.Adaptive, threeDigits(0.99 * limit)}) // since the limit is an estimate
		}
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

func (s *search) candidate(c choice) candidate {
	settings, backoff, p := s.settings, s.backoffs[c[backoffDimension]], s.pacings[c[pacingDimension]]
	settings.Breaker, settings.Budget = s.breakers[c[breakerDimension]], s.budgets[c[budgetDimension]]
	settings.Attempts, settings.Backoff, settings.Adaptive = s.attempts[c[attemptsDimension]], &backoff.backoff, p.adaptive
	return newCandidate("", settings, p.limiter)
}

// plainest returns a choice for each pacing and breaker, with the first value of the other dimensions.
func (s *search) plainest() (choices []choice) {
	for p := range s.pacings {
		for b := range s.breakers {
			choices = append(choices, choice{pacingDimension: p, breakerDimension: b})
		}
	}
	return choices
}

// run descends once for each pacing and breaker, since those change which other settings are good.
func (s *search) run(ctx context.Context) error {
	// A limiter, a breaker, many attempts and long waits usually deliver everything in few calls. Starting with them
	// lets worse trials stop early.
	for _, current := range slices.Backward(s.plainest()) {
		current[attemptsDimension], current[backoffDimension] = len(s.attempts)-1, len(s.backoffs)-1
		if err := s.descend(ctx, current); err != nil {
			return err
		}
	}
	return nil
}

func (s *search) descend(ctx context.Context, current choice) error {
	if err := s.try(ctx, []choice{current}); err != nil {
		return err
	}
	sizes := choice{budgetDimension: len(s.budgets), attemptsDimension: len(s.attempts), backoffDimension: len(s.backoffs)}
	for improved := true; improved; {
		before := current
		for _, dimension := range []int{backoffDimension, attemptsDimension, budgetDimension} {
			line := slices.Repeat([]choice{current}, sizes[dimension])
			for i := range line {
				line[i][dimension] = i
			}
			if err := s.try(ctx, line); err != nil {
				return err
			}
			for _, c := range line {
				if s.tried[c] != nil && (s.tried[current] == nil || compareResults(*s.tried[c], *s.tried[current]) < 0) {
					current = c
				}
			}
		}
		improved = current != before
	}
	return nil
}

// try plays the choices that are new, on all cores.
func (s *search) try(ctx context.Context, choices []choice) error {
	s.reportProgress("searching: %d settings tried", len(s.tried))
	options := s.options
	options.AttemptLimit = s.attemptLimit()
	results, errs := make([]*result, len(choices)), make([]error, len(choices))
	cores := make(chan struct{}, runtime.GOMAXPROCS(0))
	var wg sync.WaitGroup
	for i, c := range choices {
		if r, done := s.tried[c]; done {
			results[i] = r
			continue
		}
		cores <- struct{}{}
		wg.Go(func() {
			if r, err := s.play(ctx, s.candidate(c), options); err == nil {
				results[i] = &r
			} else if !errors.Is(err, sim.ErrAttemptLimit) {
				errs[i] = err
			}
			<-cores
		})
	}
	wg.Wait()
	for i, c := range choices {
		s.tried[c] = results[i]
	}
	return cmp.Or(errs...)
}

// attemptLimit is where a trial can be stopped. Once some settings have delivered all that can be delivered, only
// fewer calls can beat them. The margin allows for the differences between trials.
func (s *search) attemptLimit() int64 {
	const margin = 1.25
	limit := s.options.AttemptLimit
	for _, r := range s.tried {
		if r != nil && s.deliversAll(*r) {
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
