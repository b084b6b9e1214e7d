package main

import (
	"flag"
	"strings"

	"github.com/retrypipe/retrypipe/bench/sim"
)

// defaultBackendWorkers is a typical guess, to compare with --adaptive.
const defaultBackendWorkers = 64

const backendNote = "The stage has endless work until the scenario ends. Goodput is its successes as a share of the most that were " +
	"possible. Refused calls include timeouts. Slowdown is the median latency of a successful call, as a multiple of that with no load."

// backendScenarios offers the services on which the adaptive limit is judged.
func backendScenarios() (all []scenario) {
	for name, about := range sim.Services {
		all = append(all, scenario{
			name: "backend-" + name, about: strings.ToLower(about[:1]) + strings.TrimSuffix(about[1:], "."),
			attempts: "10", strategies: []namedBackoff{defaultBackoff}, isBackend: true,
			bind: func(f *flag.FlagSet) func() (model, error) {
				s := sim.Backlog{Service: name}
				f.Float64Var(&s.SizeFactor, "size-factor", 1, "multiplies the capacity, from 0.1 to 10")
				f.Float64Var(&s.LatencyFactor, "latency-factor", 1, "multiplies the latency, from 0.1 to 10")
				return func() (model, error) { return model{Scenario: s, trials: 6, notes: []string{backendNote}}, nil }
			},
		})
	}
	return all
}
