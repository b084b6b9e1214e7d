package main

import (
	"flag"
	"reflect"
	"strings"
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

var scenarios = append([]scenario{
	builtIn("contention", "clients race to update one row", "unlimited", articleStrategies, sim.DefaultContention()),
	builtIn("outage", "a server is down for a while, then faces all the retries", "10", usualStrategies, sim.DefaultOutage()),
	builtIn("overload", "a spike fills a queue, and retries keep it full", "4", usualStrategies, sim.DefaultOverload()),
	builtIn("ratelimit", "a token bucket answers with Retry-After", "10", usualStrategies, sim.DefaultRateLimit()),
	builtIn("flaky", "calls fail at random", "4", usualStrategies, sim.DefaultFlaky()),
}, backendScenarios()...)

// defaultBackendWorkers is a typical guess, to compare with --adaptive.
const defaultBackendWorkers = 64

const backendNote = "The stage has endless work until the scenario ends. Goodput is its successes as a share of the most that were " +
	"possible. Refused calls include timeouts. Slowdown is the median latency of a successful call, as a multiple of that with no load."

// backendScenarios offers the services on which the adaptive limit is judged.
func backendScenarios() (all []scenario) {
	for name, about := range sim.Services {
		about = strings.ToLower(about[:1]) + strings.TrimSuffix(about[1:], ".")
		s := builtIn("backend-"+name, about, "10", []namedBackoff{defaultBackoff}, sim.Backlog{Service: name, SizeFactor: 1, LatencyFactor: 1})
		s.isBackend = true
		all = append(all, s)
	}
	return all
}

// fieldUsage describes the fields of the scenarios in package sim.
var fieldUsage = map[string]string{
	"Clients":       "clients, each with one request",
	"Duration":      "time over which they arrive; 0s is all at once",
	"Hop":           "mean time of a network hop",
	"Deviation":     "standard deviation of a hop",
	"Capacity":      "calls a second that the server can take",
	"Burst":         "calls that the server takes at once",
	"Latency":       "time that an answer takes",
	"Timeout":       "how long a client waits for an answer",
	"At":            "when the outage or the spike starts",
	"Down":          "how long the server is down",
	"Spike":         "extra clients, who arrive over one second",
	"Probability":   "chance that a call fails",
	"SizeFactor":    "multiplies the capacity, from 0.1 to 10",
	"LatencyFactor": "multiplies the latency, from 0.1 to 10",
}

// flagOf returns the name of the flag for a field in package sim.
func flagOf(field string) string {
	return strings.ToLower(strings.Replace(field, "Factor", "-factor", 1))
}

// builtIn offers a scenario of package sim, with a flag for each of its numbers.
func builtIn[S sim.Scenario](name, about string, attempts stage.AttemptLimit, strategies []namedBackoff, defaults S) scenario {
	return scenario{name: name, about: about, attempts: attempts, strategies: strategies, bind: func(f *flag.FlagSet) func() (model, error) {
		s := defaults
		for field, value := range reflect.ValueOf(&s).Elem().Fields() {
			switch p := value.Addr().Interface().(type) {
			case *int:
				f.IntVar(p, flagOf(field.Name), *p, fieldUsage[field.Name])
			case *float64:
				f.Float64Var(p, flagOf(field.Name), *p, fieldUsage[field.Name])
			case *time.Duration:
				f.DurationVar(p, flagOf(field.Name), *p, fieldUsage[field.Name])
			}
		}
		return func() (model, error) {
			span := f.Lookup("duration")
			m := model{Scenario: s, steadyArrivals: span != nil && span.Value.String() != "0s"}
			switch s := m.Scenario.(type) {
			case sim.RateLimit:
				m.rateLimit = s.Capacity
			case sim.Backlog:
				m.trials, m.notes = 6, []string{backendNote}
			}
			return m, nil
		}
	}}
}
