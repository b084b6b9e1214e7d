package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/retrypipe/retrypipe/bench/sim"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// experiment is one run of the command: what was asked, and what came of it.
type experiment struct {
	*command
	model   model
	results []result
	verdict string // one sentence on what to pick
	advice  string // with --best, the settings to copy

	progress io.Writer
	reports  rate.Sometimes
}

// candidate is one set of settings under comparison. They always have a Backoff.
type candidate struct {
	text     string // the strategy as it was given
	label    string // for tables and charts
	settings stage.Settings
	limiter  float64 // calls a second, or 0
}

// result is what one candidate did.
type result struct {
	candidate
	sim.Report
}

func newExperiment(c *command, progress io.Writer) (*experiment, error) {
	m, err := c.load()
	if err != nil {
		return nil, err
	}
	e := &experiment{command: c, model: m, progress: progress, reports: rate.Sometimes{Interval: 2 * time.Second}}
	e.reports.Do(func() {}) // starts the first interval
	if m.trials > 0 && !c.given("trials") {
		c.options.Trials = m.trials
	}
	return e, nil
}

// reportProgress writes a line if the last was two seconds ago or more. It may be called from any goroutine.
func (e *experiment) reportProgress(format string, args ...any) {
	e.reports.Do(func() { fmt.Fprintf(e.progress, format+"\n", args...) })
}

func (e *experiment) run(ctx context.Context) (err error) {
	if e.best {
		return e.findBest(ctx)
	}
	strategies := e.scenario.strategies
	if e.strategies != nil {
		strategies = e.strategies
	} else if b := e.settings.Backoff; b != nil {
		strategies = []namedBackoff{{b.String(), *b}}
	}
	var candidates []candidate
	for _, s := range strategies {
		settings := e.settings
		settings.Backoff = &s.backoff
		candidates = append(candidates, candidate{s.text, s.backoff.String(), settings, e.limiter})
	}
	if e.results, err = e.compare(ctx, candidates, e.options); err != nil {
		return err
	}
	if e.scenario.isBackend {
		e.verdict, err = e.verdictOnConcurrency(ctx)
		return err
	}
	e.verdict = e.verdictOnStrategies()
	return nil
}

func (e *experiment) compare(ctx context.Context, candidates []candidate, options sim.Options) ([]result, error) {
	var done atomic.Int64
	total := options.Trials * len(candidates)
	options.OnTrial = func() { e.reportProgress("%d of %d trials done", done.Add(1), total) }

	var results []result
	for _, c := range candidates {
		r, err := e.play(ctx, c, options)
		if err != nil {
			return nil, err
		}
		results = append(results, r)
	}
	return results, nil
}

func (e *experiment) play(ctx context.Context, c candidate, options sim.Options) (result, error) {
	options.Stage, options.Limiter = c.simulatedStage(), c.limiter
	report, err := sim.Run(ctx, e.model.Scenario, policyOf(c.settings), options)
	if bad, ok := errors.AsType[*sim.SettingError](err); ok {
		bad.Setting = "--" + flagOf(bad.Setting)
		return result{}, bad
	}
	if err != nil {
		return result{}, fmt.Errorf("%s: %w", c.label, err)
	}
	return result{c, report}, nil
}

// notes say what the figures rest on, and what they leave out.
func (e *experiment) notes() []string {
	notes := append([]string(nil), e.model.notes...)
	s := e.results[0].settings
	switch {
	case isAdaptive(s):
		notes = append(notes, "All the requests go through one stage, which finds its own concurrency.")
	case s.Workers > 0:
		notes = append(notes, fmt.Sprintf("All the requests go through one stage with %d workers.", s.Workers))
	case e.best || e.results[0].simulatedStage() != nil:
		notes = append(notes, "The calls at once were not limited. Give --workers to simulate the stage that you run.")
	}
	if e.best && policyOf(e.settings).MaxElapsed == 0 {
		notes = append(notes, "Time did not count, so long waits do well. Give --max-elapsed to say how late an item may be.")
	}
	return notes
}

// mustParse reads strategies that are written in this program.
func mustParse(texts ...string) []namedBackoff {
	var all []namedBackoff
	for _, text := range texts {
		backoff, err := strategy.Parse(text)
		if err != nil {
			panic(err)
		}
		all = append(all, namedBackoff{text, backoff})
	}
	return all
}
