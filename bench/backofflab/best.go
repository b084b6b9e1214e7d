package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/retrypipe/retrypipe/stage"
)

const (
	// A search trial is stopped after this many times the default's calls, but not before minAttemptLimit, which all
	// the trials of one candidate share.
	maxCallsOverDefault = 5
	minAttemptLimit     = 400_000

	// Each candidate gets enough trials for about this many calls, up to maxSearchTrials.
	callsPerCandidate = 60_000
	maxSearchTrials   = 20
)

// findBest searches on the user's seed, and then plays the finalists on another. The settings that did best in the
// search were partly lucky, so only the second figures are shown.
func (e *experiment) findBest(ctx context.Context) error {
	options := e.options
	options.Deadline = policyOf(e.settings).MaxElapsed
	baselines := e.baselines()

	e.report("searching strategies, attempts, budgets and breakers")
	searchOptions := options
	searchOptions.Trials, searchOptions.Curves = min(options.Trials, 1), false
	sample, err := e.play(ctx, baselines[0], searchOptions)
	if err != nil {
		return err
	}
	calls := int(sample.Calls.Mean) + 1
	searchOptions.Trials = min(max(callsPerCandidate/calls, 1), maxSearchTrials, options.Trials)
	searchOptions.AttemptLimit = int64(max(maxCallsOverDefault*calls, minAttemptLimit/searchOptions.Trials))
	s := newSearch(e, searchOptions)
	if err := s.run(ctx); err != nil {
		return err
	}
	finalists := s.finalists()

	e.report("%d settings tried; checking the best on fresh seeds", len(s.tried))
	options.Seed++
	checked, err := e.compare(ctx, append(baselines, finalists...), options)
	if err != nil {
		return err
	}
	e.results = slices.Clone(checked[:len(baselines)])
	for _, r := range checked[len(baselines):] {
		isRepeat := slices.ContainsFunc(e.results, func(shown result) bool { return compareResults(shown, r) == 0 })
		if !isRepeat {
			e.results = append(e.results, r)
		}
	}
	slices.SortStableFunc(e.results, compareResults)
	e.verdict = verdict(e.results[0], checked[0], len(s.tried), options.Deadline > 0)
	return nil
}

// baselines returns a stage's default policy, and then the user's own settings if they gave a file.
func (e *experiment) baselines() []candidate {
	s := e.settings
	s.Attempts, s.Backoff, s.Budget, s.Breaker = defaultAttempts, &defaultBackoff.backoff, nil, nil
	baselines := []candidate{{defaultBackoff.text, "the default: " + describeSettings(s), s}}
	if e.given("settings") {
		own := e.settings
		own.Attempts, own.Backoff = cmp.Or(own.Attempts, s.Attempts), cmp.Or(own.Backoff, s.Backoff)
		if describeSettings(own) != describeSettings(s) {
			baselines = append(baselines, candidate{own.Backoff.String(), "yours: " + describeSettings(own), own})
		}
	}
	return baselines
}

// finalists returns the few best, and for comparison the best with other strategies and the other breaker setting.
func (s *search) finalists() []candidate {
	const outright, others = 3, 2
	ranked := s.ranked()
	chosen := slices.Clone(ranked[:min(len(ranked), outright)])
	addBestWithAnother := func(dimension int) {
		i := slices.IndexFunc(ranked, func(c choice) bool {
			return !slices.ContainsFunc(chosen, func(other choice) bool { return other[dimension] == c[dimension] })
		})
		if i >= 0 {
			chosen = append(chosen, ranked[i])
		}
	}
	addBestWithAnother(breakerDimension)
	for range others {
		addBestWithAnother(backoffDimension)
	}
	var finalists []candidate
	for _, c := range chosen {
		finalists = append(finalists, s.candidate(c))
	}
	return finalists
}

func describeSettings(s stage.Settings) string {
	parts := []string{s.Backoff.String(), s.Attempts.String() + " attempts"}
	if s.Budget != nil && !s.Budget.Disabled {
		parts = append(parts, "budget")
		if s.Budget.Ratio != 0 {
			parts[2] += fmt.Sprint(" ", s.Budget.Ratio)
		}
	}
	if hasBreaker(s) {
		parts = append(parts, "breaker")
	}
	return strings.Join(parts, ", ")
}

func verdict(winner, baseline result, tried int, hasDeadline bool) []string {
	lines := []string{
		fmt.Sprintf("The best delivers %s of the items in %.0f calls. The default delivers %s in %.0f.",
			percent(winner.SuccessRate.Mean), winner.Calls.Mean, percent(baseline.SuccessRate.Mean), baseline.Calls.Mean),
		fmt.Sprintf("%d settings were ranked by items delivered, then by calls. The figures come from seeds that the search did not use.", tried),
	}
	if hasDeadline {
		return append(lines, "An item counts as delivered only if it succeeds within the maximum elapsed time of its arrival.")
	}
	return append(lines, "Time did not count, so long waits do well. Give --max-elapsed to say how late an item may be.")
}
