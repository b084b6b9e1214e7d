package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/retrypipe/retrypipe/bench/sim"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

const maxCandidates = 1000

// settings is the command line, understood.
type settings struct {
	scenario   scenario
	model      sim.Scenario
	candidates []candidate
	policy     stage.Policy // all but the Backoff
	budget     strategy.BudgetConfig
	options    sim.Options
	json       bool
	html, svg  string
	flags      *flag.FlagSet
}

// candidate is one strategy under comparison.
type candidate struct {
	text    string // as it was given
	backoff strategy.Backoff
}

func parseSettings(args []string) (*settings, error) {
	chosen, err := chooseScenario(args)
	if err != nil {
		return nil, err
	}
	s := &settings{scenario: chosen, flags: newFlagSet()}
	s.bindShared()
	s.bindAttempts()
	s.model = chosen.bind(s.flags)
	if err := s.flags.Parse(args); err != nil {
		return nil, fmt.Errorf("%w (in the scenario %s; see --help)", err, chosen.name)
	}
	if s.flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q; put quotes around a strategy, and see --help", s.flags.Arg(0))
	}
	if s.candidates == nil {
		for _, text := range chosen.strategies {
			err = cmp.Or(err, s.addCandidate(text))
		}
	}
	if s.budget != (strategy.BudgetConfig{}) {
		s.policy.Budget = strategy.NewBudget(s.budget)
	}
	return s, cmp.Or(err, s.check())
}

// chooseScenario reads --scenario ahead of the other flags, since it decides which they are.
func chooseScenario(args []string) (scenario, error) {
	name := scenarios[0].name
	for i, arg := range args {
		switch key, value, joined := strings.Cut(arg, "="); {
		case key != "--scenario" && key != "-scenario":
		case joined:
			name = value
		case i+1 < len(args):
			name = args[i+1]
		}
	}
	var names []string
	for _, s := range scenarios {
		if strings.EqualFold(s.name, name) {
			return s, nil
		}
		names = append(names, s.name)
	}
	return scenario{}, fmt.Errorf("--scenario is %q; it must be one of %s", name, strings.Join(names, ", "))
}

func newFlagSet() *flag.FlagSet {
	f := flag.NewFlagSet("backofflab", flag.ContinueOnError)
	f.SetOutput(io.Discard)
	return f
}

func (s *settings) bindShared() {
	f := s.flags
	f.String("scenario", scenarios[0].name, "one of the scenarios below")
	f.Func("strategy", "a strategy to compare, such as 'exponential(100ms, max=5s, jitter=full)'; repeatable", s.addCandidate)
	f.IntVar(&s.options.Trials, "trials", 100, "independent plays of each strategy")
	f.Uint64Var(&s.options.Seed, "seed", 1, "the same seed gives the same result")
	f.DurationVar(&s.policy.MaxElapsed, "max-elapsed", 0, "time after which a client gives up; 0s is never")
	f.Float64Var(&s.budget.Ratio, "budget", 0, "retries that each success earns for a budget that all clients share, such as 0.1")
	f.Float64Var(&s.budget.MinPerSecond, "budget-floor", 0, "retries that the budget earns each second anyway; 0 is 1")
	f.IntVar(&s.budget.Burst, "budget-burst", 0, "retries that the budget can save up; 0 is 10")
	f.BoolVar(&s.json, "json", false, "print JSON in place of the table")
	f.StringVar(&s.html, "html", "", "write a page of charts to this file")
	f.StringVar(&s.svg, "svg", "", "write the chart of calls against completion time to this file")
}

func (s *settings) bindAttempts() {
	s.policy.MaxAttempts = int(s.scenario.attempts)
	s.flags.Var((*attempts)(&s.policy.MaxAttempts), "attempts", "calls that a client may make, or unlimited")
}

func (s *settings) addCandidate(text string) error {
	backoff, err := strategy.Parse(text)
	s.candidates = append(s.candidates, candidate{text, backoff})
	return err
}

// check refuses what sim.Run would not, or would only in other words than the flags'.
func (s *settings) check() error {
	most := maxCandidates
	if s.html != "" || s.svg != "" {
		most = maxCharted
	}
	if len(s.candidates) > most {
		return fmt.Errorf("--strategy is given %d times; the limit is %d, or %d with charts", len(s.candidates), maxCandidates, maxCharted)
	}
	if s.policy.MaxElapsed < 0 {
		return fmt.Errorf("--max-elapsed is %v; it must be 0 or more", s.policy.MaxElapsed)
	}
	if err := s.policy.Budget.Validate(); err != nil {
		flags := strings.NewReplacer("strategy: budget: ", "", "Ratio", "--budget", "MinPerSecond", "--budget-floor", "Burst", "--budget-burst")
		return errors.New(flags.Replace(err.Error()))
	}
	return cmp.Or(checkFolder("--html", s.html), checkFolder("--svg", s.svg))
}

// checkFolder finds a mistyped path before a long run, not after it.
func checkFolder(flagName, path string) error {
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return fmt.Errorf("%s: %w", flagName, err)
	}
	return nil
}

// String returns the flags that shape the result, defaults included, apart from the strategies.
func (s *settings) String() string {
	text := "--scenario " + s.scenario.name
	s.flags.VisitAll(func(f *flag.Flag) {
		switch f.Name {
		case "scenario", "strategy", "json", "html", "svg":
			return
		case "max-elapsed", "budget", "budget-floor", "budget-burst":
			if f.Value.String() == f.DefValue {
				return
			}
		}
		text += " --" + f.Name + " " + f.Value.String()
	})
	return text
}

// attempts is the value of --attempts.
type attempts int

func (a attempts) String() string {
	if a == stage.Unlimited {
		return "unlimited"
	}
	return strconv.Itoa(int(a))
}

func (a *attempts) Set(text string) error {
	n, err := strconv.Atoi(text)
	if strings.EqualFold(text, "unlimited") {
		n, err = stage.Unlimited, nil
	}
	if err != nil || n < 1 {
		return errors.New("it must be 1 or more, or unlimited")
	}
	*a = attempts(n)
	return nil
}

func usage() string {
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	list := func(f *flag.Flag) { fmt.Fprintf(w, "  --%s %s\t%s\n", f.Name, f.DefValue, f.Usage) }

	fmt.Fprint(w, "Usage: backofflab [flags]\n\nCompares retry strategies on a simulated server. Each flag is shown with its default.\n\n")
	shared := settings{flags: newFlagSet()}
	shared.bindShared()
	shared.flags.VisitAll(list)
	for _, c := range scenarios {
		fmt.Fprintf(w, "\n--scenario %s: %s\n", c.name, c.about)
		own := settings{scenario: c, flags: newFlagSet()}
		own.bindAttempts()
		c.bind(own.flags)
		own.flags.VisitAll(list)
	}
	w.Flush()
	return out.String()
}
