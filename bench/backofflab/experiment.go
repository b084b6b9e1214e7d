package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/bench/sim"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// experiment is one run of the command: what was asked, and what came of it.
type experiment struct {
	*command
	model   model
	results []result
	verdict []string // what --best concluded

	progressMu sync.Mutex
	progress   io.Writer
}

// candidate is one set of settings under comparison. They always have a Backoff.
type candidate struct {
	text     string // the strategy as it was given
	label    string // for tables and charts
	settings stage.Settings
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
	e := &experiment{command: c, model: m, progress: progress}
	for _, warning := range m.warnings {
		e.report("backofflab: %s", warning)
	}
	if m.trials > 0 && !c.given("trials") {
		c.options.Trials = m.trials
	}
	c.options.Curves = c.html != "" || c.svg != ""
	return e, nil
}

// report writes a line of progress. It may be called from any goroutine.
func (e *experiment) report(format string, args ...any) {
	e.progressMu.Lock()
	defer e.progressMu.Unlock()
	fmt.Fprintf(e.progress, format+"\n", args...)
}

func (e *experiment) run(ctx context.Context) (err error) {
	if e.best {
		return e.findBest(ctx)
	}
	strategies := e.strategies
	switch {
	case strategies != nil:
	case e.settings.Backoff != nil:
		strategies = []namedBackoff{{e.settings.Backoff.String(), *e.settings.Backoff}}
	default:
		strategies = e.scenario.strategies
	}
	var candidates []candidate
	for _, s := range strategies {
		settings := e.settings
		settings.Backoff = &s.backoff
		candidates = append(candidates, candidate{s.text, s.backoff.String(), settings})
	}
	e.results, err = e.compare(ctx, candidates, e.options)
	return err
}

func (e *experiment) compare(ctx context.Context, candidates []candidate, options sim.Options) ([]result, error) {
	var done atomic.Int64
	total := options.Trials * len(candidates)
	options.OnTrial = func() { done.Add(1) }
	stop := every(2*time.Second, func() { e.report("%d of %d trials done", done.Load(), total) })
	defer stop()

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
	options.Stage = stageOf(c.settings)
	report, err := sim.Run(ctx, e.model.Scenario, policyOf(c.settings), options)
	if bad, ok := errors.AsType[*sim.SettingError](err); ok {
		bad.Setting = "--" + strings.ToLower(bad.Setting) // each flag is named for its field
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
	case e.best || stageOf(s) != nil:
		notes = append(notes, "The calls at once were not limited. Give --workers to simulate the stage that you run.")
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
