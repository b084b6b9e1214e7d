package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/retrypipe/retrypipe/bench/sim"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// command is the command line, parsed.
type command struct {
	flags    *flag.FlagSet
	scenario scenario
	load     func() (model, error) // makes the scenario's model from its flags

	strategies   []namedBackoff
	settingsFile string
	settings     stage.Settings // the file's, with the flags' on top

	limiter    float64
	options    sim.Options
	best, json bool
	html, svg  string
}

type namedBackoff struct {
	text    string // as it was given
	backoff strategy.Backoff
}

func parseCommand(args []string) (*command, error) {
	chosen, err := chooseScenario(args)
	if err != nil {
		return nil, err
	}
	c := &command{scenario: chosen, flags: newFlagSet()}
	if path, given := findFlag(args, "settings"); given { // it gives the other flags their defaults
		if c.settings, err = readSettings(path); err != nil {
			return nil, fmt.Errorf("--settings %s: %w", path, err)
		}
	} else {
		c.settings.Attempts = chosen.attempts
	}
	finishSettings := c.bindShared()
	c.bindScenario()
	if err := c.flags.Parse(args); err != nil {
		return nil, fmt.Errorf("%w (in the scenario %s; see --help)", err, chosen.name)
	}
	if c.flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q; put quotes around a strategy, and see --help", c.flags.Arg(0))
	}
	finishSettings()
	c.options.Curves = c.html != "" || c.svg != ""
	return c, c.check()
}

// chooseScenario reads --scenario and --trace ahead of the other flags, since they decide which those are.
func chooseScenario(args []string) (scenario, error) {
	name, named := findFlag(args, "scenario")
	_, hasTrace := findFlag(args, "trace")
	switch {
	case hasTrace && named && !strings.EqualFold(name, traceScenario.name):
		return scenario{}, errors.New("--trace and --scenario are both given; a log is a scenario of its own")
	case hasTrace:
		return traceScenario, nil
	case !named:
		return scenarios[0], nil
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

// findFlag returns the last value that args give to a flag.
func findFlag(args []string, name string) (value string, found bool) {
	for i, arg := range args {
		switch key, joinedValue, joined := strings.Cut(arg, "="); {
		case key != "--"+name && key != "-"+name:
		case joined:
			value, found = joinedValue, true
		case i+1 < len(args):
			value, found = args[i+1], true
		}
	}
	return value, found
}

func newFlagSet() *flag.FlagSet {
	f := flag.NewFlagSet("backofflab", flag.ContinueOnError)
	f.SetOutput(io.Discard)
	return f
}

// bindShared defines the flags of every scenario. Once they are parsed, finish puts the last of them in c.settings.
func (c *command) bindShared() (finish func()) {
	f, s := c.flags, &c.settings
	budget := *cmp.Or(s.Budget, &stage.BudgetSettings{})
	f.String("scenario", scenarios[0].name, "one of the scenarios below")
	f.Func("strategy", "a strategy to compare, such as 'exponential(100ms, max=5s, jitter=full)'; repeatable", c.addStrategy)
	f.IntVar(&c.options.Trials, "trials", 100, "independent plays of each strategy; fewer by default for a long log or a backend")
	f.Uint64Var(&c.options.Seed, "seed", 1, "the same seed gives the same result")
	maxElapsed := f.Duration("max-elapsed", 0, "time after which a client gives up; 0s is never")
	f.Float64Var(&budget.Ratio, "budget", budget.Ratio, "retries that each success earns for a budget that all clients share, such as 0.1")
	f.Float64Var(&budget.MinPerSecond, "budget-floor", budget.MinPerSecond, "retries that the budget earns each second anyway; 0 is 1")
	f.IntVar(&budget.Burst, "budget-burst", budget.Burst, "retries that the budget can save up; 0 is 10")
	f.IntVar(&s.Workers, "workers", s.Workers, "send all the requests through one stage with this many workers; 0 is no limit")
	breaker := f.Bool("breaker", false, "send them through a stage with a default breaker")
	adaptive := f.Bool("adaptive", false, "send them through a stage that finds its own concurrency, up to --workers")
	f.Float64Var(&c.limiter, "limiter", 0, "send them through a stage whose limiter allows this many calls a second")
	f.StringVar(&c.settingsFile, "settings", "", "read stage.Settings from this JSON, YAML or TOML file; flags override it")
	f.BoolVar(&c.best, "best", false, "search for the best settings; a flag for one of them fixes it")
	f.BoolVar(&c.json, "json", false, "print JSON in place of the table")
	f.StringVar(&c.html, "html", "", "write a page of charts to this file")
	f.StringVar(&c.svg, "svg", "", "write the main chart to this file")
	return func() {
		if c.given("max-elapsed") {
			s.MaxElapsed = &stage.Duration{Duration: *maxElapsed}
		}
		if c.given("budget") && budget.Ratio == 0 {
			s.Budget = nil
		} else if c.given(budgetFlags...) {
			s.Budget, budget.Disabled = &budget, false
		}
		if c.given("adaptive") {
			s.Adaptive = adaptive
		}
		if c.given("breaker") && !*breaker {
			s.Breaker = nil
		} else if *breaker && !hasBreaker(*s) {
			s.Breaker = &stage.BreakerSettings{}
		}
		if c.scenario.isBackend && s.Workers == 0 && !isAdaptive(*s) {
			s.Workers = defaultBackendWorkers
		}
	}
}

func (c *command) bindScenario() {
	c.flags.TextVar(&c.settings.Attempts, "attempts", c.settings.Attempts, "calls that a client may make, or unlimited")
	c.load = c.scenario.bind(c.flags)
}

func (c *command) addStrategy(text string) error {
	backoff, err := strategy.Parse(text)
	c.strategies = append(c.strategies, namedBackoff{text, backoff})
	return err
}

// given reports whether any of the flags is on the command line.
func (c *command) given(names ...string) (found bool) {
	c.flags.Visit(func(f *flag.Flag) { found = found || slices.Contains(names, f.Name) })
	return found
}

var budgetFlags = []string{"budget", "budget-floor", "budget-burst"}

// check refuses bad flags by their own names, before any long work.
func (c *command) check() error {
	p := policyOf(c.settings)
	switch {
	case len(c.strategies) > maxCharted && c.options.Curves && !c.best:
		return fmt.Errorf("--strategy is given %d times; a chart can show %d", len(c.strategies), maxCharted)
	case p.MaxElapsed < 0:
		return fmt.Errorf("--max-elapsed is %v; it must be 0 or more", p.MaxElapsed)
	case c.settings.Workers < 0:
		return fmt.Errorf("--workers is %d; it must be 0 or more", c.settings.Workers)
	case c.best && c.scenario.isBackend:
		return errors.New("--best compares settings on the same items, and a backend scenario has endless work")
	}
	if err := p.Budget.Validate(); err != nil {
		flags := strings.NewReplacer("strategy: budget: ", "", "Ratio", "--budget", "MinPerSecond", "--budget-floor", "Burst", "--budget-burst")
		return errors.New(flags.Replace(err.Error()))
	}
	return cmp.Or(checkFolder("--html", c.html), checkFolder("--svg", c.svg))
}

// checkFolder finds a mistyped path before a long run, not after it.
func checkFolder(flagName, path string) error {
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return fmt.Errorf("%s: %w", flagName, err)
	}
	return nil
}

// flagText returns the flags that repeat the run, apart from the strategies. It spells out the scenario's defaults.
func (c *command) flagText() string {
	var words []string
	if !c.given("trace") {
		words = []string{"--scenario", c.scenario.name}
	}
	own := newFlagSet()
	c.scenario.bind(own)
	c.flags.VisitAll(func(f *flag.Flag) {
		always := f.Name == "trials" || f.Name == "seed" || (own.Lookup(f.Name) != nil && !c.given("trace")) ||
			(f.Name == "attempts" && !c.best && !c.given("settings"))
		_, isBool := f.Value.(interface{ IsBoolFlag() bool })
		switch value := f.Value.String(); {
		case slices.Contains([]string{"scenario", "strategy", "json", "html", "svg"}, f.Name):
		case !always && !c.given(f.Name):
		case isBool:
			words = append(words, "--"+f.Name+strings.TrimSuffix("="+value, "=true"))
		default:
			words = append(words, "--"+f.Name, shellQuote(value))
		}
	})
	return strings.Join(words, " ")
}

var safeInShell = regexp.MustCompile(`^[\w./:+-]+$`)

func shellQuote(text string) string {
	if safeInShell.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

func usage() string {
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	list := func(f *flag.Flag) {
		fmt.Fprintf(w, "  --%s %s\t%s\n", f.Name, strings.TrimSuffix(f.DefValue, "false"), f.Usage) // a switch takes no value
	}

	fmt.Fprint(w, "Usage: backofflab [flags]\n\nCompares retry settings on a simulated server. Each flag is shown with its default.\n\n")
	shared := command{flags: newFlagSet()}
	shared.bindShared()
	shared.flags.VisitAll(list)
	all := append([]scenario{traceScenario}, scenarios...)
	for i, s := range all {
		heading := "--scenario " + s.name
		if i == 0 {
			heading = "--trace FILE"
		}
		fmt.Fprintf(w, "\n%s: %s", heading, s.about)
		if s.isBackend && i+1 < len(all) { // they come last, and have the same flags
			continue
		}
		fmt.Fprintln(w)
		own := command{scenario: s, flags: newFlagSet(), settings: stage.Settings{Attempts: s.attempts}}
		own.bindScenario()
		own.flags.VisitAll(list)
	}
	w.Flush()
	return out.String()
}
