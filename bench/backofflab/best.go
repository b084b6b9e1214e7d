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

	searchOptions := options
	searchOptions.Trials, searchOptions.Curves = min(options.Trials, 1), false
	sample, err := e.play(ctx, baselines[0], searchOptions)
	if err != nil {
		return err
	}
	calls := int(sample.Calls.Mean) + 1
	searchOptions.Trials = min(max(callsPerCandidate/calls, 1), maxSearchTrials, options.Trials)
	searchOptions.AttemptLimit = int64(max(maxCallsOverDefault*calls, minAttemptLimit/searchOptions.Trials))
	if e.model.rateLimit > 0 { // Calling ever harder wins a few more items, but a real service may ban the caller.
		searchOptions.AttemptLimit = int64(calls) * 3 / 2
	}
	s := newSearch(e, searchOptions)
	if err := s.run(ctx); err != nil {
		return err
	}

	options.Seed++
	checked, err := e.compare(ctx, append(baselines, s.finalists()...), options)
	if err != nil {
		return err
	}
	// The baselines and the plainest settings are all shown, and the others unless they have the same figures as one.
	for i, r := range checked {
		isPlain := i < len(baselines)+len(s.plainest())
		if !slices.ContainsFunc(e.results, func(shown result) bool {
			return strings.HasSuffix(shown.label, r.label) || (!isPlain && compareResults(shown, r) == 0)
		}) {
			e.results = append(e.results, r)
		}
	}
	pick := equallyGood(e.results)[0] // the plainest, as they come first
	e.results = slices.DeleteFunc(e.results, func(r result) bool { return r.label == pick.label })
	e.results = append([]result{pick}, slices.SortedStableFunc(slices.Values(e.results), compareResults)...)
	e.verdict = verdictOfSearch(pick, checked[0])
	e.advice, err = e.bestSettings()
	return err
}

// baselines returns a stage's default policy, and then the user's own settings if they gave a file.
func (e *experiment) baselines() []candidate {
	s := e.settings
	s.Attempts, s.Backoff, s.Budget, s.Breaker = defaultAttempts, &defaultBackoff.backoff, nil, nil
	baselines := []candidate{newCandidate("the default: ", s, e.limiter)}
	if e.given("settings") {
		own := e.settings
		own.Attempts, own.Backoff = cmp.Or(own.Attempts, s.Attempts), cmp.Or(own.Backoff, s.Backoff)
		if newCandidate("the default: ", own, e.limiter).label != baselines[0].label {
			baselines = append(baselines, newCandidate("yours: ", own, e.limiter))
		}
	}
	return baselines
}

// finalists returns the plainest settings, and then the best ones with each of the three best strategies.
func (s *search) finalists() (finalists []candidate) {
	chosen := s.plainest()
	backoffs := map[int]bool{}
	for _, c := range s.ranked() {
		if len(backoffs) < 3 && !backoffs[c[backoffDimension]] {
			backoffs[c[backoffDimension]], chosen = true, append(chosen, c)
		}
	}
	for _, c := range chosen {
		finalists = append(finalists, s.candidate(c))
	}
	return finalists
}

// newCandidate gives the settings a label that names each one that the search may change.
func newCandidate(prefix string, s stage.Settings, limiter float64) candidate {
	c := candidate{text: s.Backoff.String(), settings: s, limiter: limiter}
	c.label = prefix + strings.Join(append([]string{c.text, s.Attempts.String() + " attempts"}, c.extras()...), ", ")
	return c
}

// extras names what c has beside a strategy and attempts.
func (c candidate) extras() (names []string) {
	if b := c.settings.Budget; b != nil && !b.Disabled {
		names = append(names, strings.TrimSuffix(fmt.Sprint("a budget of ", b.Ratio), " of 0"))
	}
	if hasBreaker(c.settings) {
		names = append(names, "a breaker")
	}
	if isAdaptive(c.settings) {
		names = append(names, "Adaptive")
	}
	if c.limiter > 0 {
		names = append(names, fmt.Sprintf("a limiter of %v a second", c.limiter))
	}
	return names
}
