package main

import (
	"flag"
	"time"

	"github.com/retrypipe/retrypipe/bench/sim"
	"github.com/retrypipe/retrypipe/stage"
)

// scenario is a sim.Scenario as the command offers it.
type scenario struct {
	name, about string
	attempts    stage.AttemptLimit // unless --attempts or --settings is given
	strategies  []namedBackoff     // unless --strategy is given, or the settings file has one
	isBackend   bool
	// bind defines the scenario's flags, and returns the function that makes its model once they are parsed.
	bind func(*flag.FlagSet) func() (model, error)
}

// model is a scenario with its flags applied.
type model struct {
	sim.Scenario
	trials         int      // unless --trials is given; 0 keeps that flag's default
	steadyArrivals bool     // the clients do not all come at once
	undeliverable  float64  // the share of the clients that no settings can help
	rateLimit      float64  // the calls a second that the server allows, if it has such a limit
	notes          []string // for the reader of the results
}

// defaultAttempts and defaultBackoff are those of a zero stage.Policy.
const defaultAttempts stage.AttemptLimit = "4"

var defaultBackoff = mustParse("exponential(100ms, max=30s, jitter=full)")[0]

// The article's strategies suit its hops of 10 ms; the others start from the default.
var (
	articleStrategies = mustParse(
		"fixed(0s)",
		"exponential(10ms, max=2s)",
		"exponential(10ms, max=2s, jitter=equal)",
		"exponential(10ms, max=2s, jitter=full)",
		"decorrelated(5ms, max=2s)",
	)
	usualStrategies = mustParse(
		"fixed(0s)",
		"fixed(1s)",
		"exponential(100ms, max=30s)",
		"exponential(100ms, max=30s, jitter=equal)",
		defaultBackoff.text,
		"decorrelated(100ms, max=30s)",
	)
)

// builtIn makes a scenario of a model in package sim. bind defines a flag for each field, named as the field is.
func builtIn(name, about string, attempts stage.AttemptLimit, strategies []namedBackoff, bind func(*flag.FlagSet) sim.Scenario) scenario {
	return scenario{name: name, about: about, attempts: attempts, strategies: strategies, bind: func(f *flag.FlagSet) func() (model, error) {
		s := bind(f)
		return func() (model, error) {
			span := f.Lookup("duration")
			m := model{Scenario: s, steadyArrivals: span != nil && span.Value.String() != "0s"}
			if limited, ok := s.(*sim.RateLimit); ok {
				m.rateLimit = limited.Capacity
			}
			return m, nil
		}
	}}
}

var scenarios = append([]scenario{
	builtIn("contention", "clients race to update one row", "unlimited", articleStrategies, func(f *flag.FlagSet) sim.Scenario {
		s := sim.DefaultContention()
		f.IntVar(&s.Clients, "clients", s.Clients, "clients, who all start at once")
		f.DurationVar(&s.Hop, "hop", s.Hop, "mean time of a network hop")
		f.DurationVar(&s.Deviation, "deviation", s.Deviation, "standard deviation of a hop")
		return &s
	}),
	builtIn("outage", "a server is down for a while, then faces all the retries", "10", usualStrategies, func(f *flag.FlagSet) sim.Scenario {
		s := sim.DefaultOutage()
		bindArrivals(f, &s.Clients, &s.Duration)
		bindCapacity(f, &s.Capacity)
		bindLatency(f, &s.Latency)
		f.DurationVar(&s.At, "at", s.At, "when the server fails")
		f.DurationVar(&s.Down, "down", s.Down, "how long it is down")
		return &s
	}),
	builtIn("overload", "a spike fills a queue, and retries keep it full", "4", usualStrategies, func(f *flag.FlagSet) sim.Scenario {
		s := sim.DefaultOverload()
		bindArrivals(f, &s.Clients, &s.Duration)
		bindCapacity(f, &s.Capacity)
		f.DurationVar(&s.Timeout, "timeout", s.Timeout, "how long a client waits for an answer")
		f.IntVar(&s.Spike, "spike", s.Spike, "extra clients, who arrive over one second")
		f.DurationVar(&s.At, "at", s.At, "when the spike starts")
		return &s
	}),
	builtIn("ratelimit", "a token bucket answers with Retry-After", "10", usualStrategies, func(f *flag.FlagSet) sim.Scenario {
		s := sim.DefaultRateLimit()
		bindArrivals(f, &s.Clients, &s.Duration)
		bindCapacity(f, &s.Capacity)
		bindLatency(f, &s.Latency)
		f.IntVar(&s.Burst, "burst", s.Burst, "calls that the server takes at once")
		return &s
	}),
	builtIn("flaky", "calls fail at random", "4", usualStrategies, func(f *flag.FlagSet) sim.Scenario {
		s := sim.DefaultFlaky()
		bindArrivals(f, &s.Clients, &s.Duration)
		bindLatency(f, &s.Latency)
		f.Float64Var(&s.Probability, "probability", s.Probability, "chance that a call fails")
		return &s
	}),
}, backendScenarios()...)

func bindArrivals(f *flag.FlagSet, clients *int, duration *time.Duration) {
	f.IntVar(clients, "clients", *clients, "clients, each with one request")
	f.DurationVar(duration, "duration", *duration, "time over which they arrive; 0s is all at once")
}

func bindCapacity(f *flag.FlagSet, capacity *float64) {
	f.Float64Var(capacity, "capacity", *capacity, "calls a second that the server can take")
}

func bindLatency(f *flag.FlagSet, latency *time.Duration) {
	f.DurationVar(latency, "latency", *latency, "time that an answer takes")
}
