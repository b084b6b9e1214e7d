package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/retrypipe/retrypipe/bench/sim"
)

// worthAChange is the ratio from which a gain in calls or in goodput is a reason to pick other settings.
const worthAChange = 1.05

// clearlyAbove reports whether chance cannot explain that a is above b. A measure that never varied counts as exact.
func clearlyAbove(a, b sim.Estimate, ratio float64) bool {
	const rounding = 1e-12
	return a.Mean > ratio*b.Mean+2*min(a.Margin, b.Margin)+rounding
}

// equallyGood returns, in their order, the results that deliver as many items as any, in about as few calls.
func equallyGood(results []result) []result {
	most := slices.MinFunc(results, compareResults)
	good := slices.DeleteFunc(slices.Clone(results), func(r result) bool { return clearlyAbove(most.SuccessRate, r.SuccessRate, 1) })
	fewest := slices.MinFunc(good, func(a, b result) int { return cmp.Compare(a.Calls.Mean, b.Calls.Mean) })
	return slices.DeleteFunc(good, func(r result) bool { return clearlyAbove(r.Calls, fewest.Calls, worthAChange) })
}

// deliversAll reports whether r has delivered every item that any settings could.
func (e *experiment) deliversAll(r result) bool {
	return !clearlyAbove(sim.Estimate{Mean: 1 - e.model.undeliverable}, r.SuccessRate, 1)
}

func (r result) outcome() string {
	return fmt.Sprintf("%s of the items in %.0f calls", percent(r.SuccessRate.Mean), r.Calls.Mean)
}

func hasDefaultBackoff(r result) bool { return r.settings.Backoff.String() == defaultBackoff.text }

func (e *experiment) verdictOnStrategies() string {
	good := equallyGood(e.results)
	pick, end := slices.MinFunc(good, compareResults), "."
	if i := slices.IndexFunc(good, hasDefaultBackoff); i >= 0 {
		pick = good[i]
	}
	if !e.deliversAll(pick) {
		end = "; --best looks for settings that deliver more."
	}
	switch {
	case len(e.results) == 1:
		return fmt.Sprintf("%s delivers %s%s", pick.label, pick.outcome(), end)
	case len(good) == len(e.results):
		return fmt.Sprintf("The strategy makes no difference here: each delivers about %s%s", pick.outcome(), end)
	}
	return fmt.Sprintf("Pick %s: it delivers %s, which no other clearly beats%s", pick.label, pick.outcome(), end)
}

func verdictOfSearch(pick, baseline result) string {
	switch {
	case pick.label == baseline.label:
		return fmt.Sprintf("The defaults do as well as anything: they deliver %s.", pick.outcome())
	case hasDefaultBackoff(pick) && pick.settings.Attempts == defaultAttempts:
		return fmt.Sprintf("The defaults with %s do as well as anything: they deliver %s, against %s without.",
			strings.Join(pick.extras(), " and "), pick.outcome(), baseline.outcome())
	}
	return fmt.Sprintf("Pick %s: that delivers %s, and the defaults %s.", pick.label, pick.outcome(), baseline.outcome())
}

// verdictOnConcurrency plays the first strategy again, with Adaptive if it had a fixed number of workers, and the reverse.
func (e *experiment) verdictOnConcurrency(ctx context.Context) (string, error) {
	given, other := e.results[0], e.results[0].candidate
	other.settings.Adaptive, other.settings.Workers = new(true), 0
	if isAdaptive(given.settings) {
		other.settings.Adaptive, other.settings.Workers = nil, defaultBackendWorkers
	}
	rival, err := e.play(ctx, other, e.options)
	if err != nil {
		return "", err
	}
	if isAdaptive(given.settings) {
		return compareConcurrency(rival, given), nil
	}
	return compareConcurrency(given, rival), nil
}

func compareConcurrency(fixed, adaptive result) string {
	workers, start := fmt.Sprint(fixed.settings.Workers, " workers"), "It makes no difference"
	useful := func(r result) float64 { return r.Goodput.Mean * (1 - r.Refused.Mean) }
	if useful(adaptive) > worthAChange*useful(fixed) {
		start = "Pick Adaptive"
	} else if useful(fixed) > worthAChange*useful(adaptive) {
		start = "Pick " + workers
	}
	return fmt.Sprintf("%s: the goodput is %.0f%% with Adaptive and %.0f%% with %s, and %.0f%% and %.0f%% of the calls are refused.", start,
		100*adaptive.Goodput.Mean, 100*fixed.Goodput.Mean, workers, 100*adaptive.Refused.Mean, 100*fixed.Refused.Mean)
}
