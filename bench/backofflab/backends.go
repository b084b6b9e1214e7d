package main

import (
	"flag"
	"fmt"
	"strings"

	"github.com/retrypipe/retrypipe/bench/sim"
	"github.com/retrypipe/retrypipe/internal/backend"
)

// defaultBackendWorkers is a typical guess, to compare with --adaptive.
const defaultBackendWorkers = 64

const backendNote = "The stage has endless work until the scenario ends. Goodput is its successes as a share of the most that were " +
	"possible. Refused calls include timeouts. Slowdown is the median latency of a successful call, as a multiple of that with no load."

// backendScenarios offers the services on which the adaptive limit is judged.
func backendScenarios() []scenario {
	var all []scenario
	for i, b := range backend.Ten(backend.Params{}) {
		all = append(all, scenario{
			name: "backend-" + b.Name, about: strings.ToLower(b.About[:1]) + strings.TrimSuffix(b.About[1:], "."),
			attempts: "10", strategies: []namedBackoff{defaultBackoff}, isBackend: true,
			bind: func(f *flag.FlagSet) func() (model, error) {
				var p backend.Params
				f.Float64Var(&p.Size, "size-factor", 1, "multiplies the capacity, from 0.1 to 10")
				f.Float64Var(&p.Latency, "latency-factor", 1, "multiplies the latency, from 0.1 to 10")
				return func() (model, error) { return loadBackend(i, p) }
			},
		})
	}
	return all
}

func loadBackend(index int, p backend.Params) (model, error) {
	for name, factor := range map[string]float64{"--size-factor": p.Size, "--latency-factor": p.Latency} {
		if !(factor >= 0.1 && factor <= 10) { // true for NaN
			return model{}, fmt.Errorf("%s is %v; it must be from 0.1 to 10", name, factor)
		}
	}
	return model{Scenario: sim.Backlog{Backend: backend.Ten(p)[index]}, trials: 6, notes: []string{backendNote}}, nil
}
