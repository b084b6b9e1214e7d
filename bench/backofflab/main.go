// Backofflab compares retry strategies on a simulated server, in virtual time.
//
// With no flags it compares the usual strategies under contention and prints a table. Run it with --help for the
// scenarios and their settings. Package bench/sim describes the models and the measures.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/bench/sim"
)

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "backofflab:", err)
		os.Exit(1)
	}
}

// result is what one strategy did.
type result struct {
	candidate
	sim.Report
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	s, err := parseSettings(args)
	if errors.Is(err, flag.ErrHelp) {
		_, err = io.WriteString(stdout, usage())
		return err
	}
	if err != nil {
		return err
	}
	results, err := compare(ctx, s, stderr)
	if err != nil {
		return err
	}

	if s.json {
		err = writeJSON(stdout, results)
	} else {
		err = writeTable(stdout, s, results)
	}
	return errors.Join(err,
		save("--html", s.html, func() ([]byte, error) { return page(s, results) }),
		save("--svg", s.svg, func() ([]byte, error) { return tradeOffChart(s, results) }))
}

func compare(ctx context.Context, s *settings, progress io.Writer) ([]result, error) {
	var done atomic.Int64
	options := s.options
	options.OnTrial = func() { done.Add(1) }
	defer every(2*time.Second, func() {
		fmt.Fprintf(progress, "%d of %d trials done\n", done.Load(), options.Trials*len(s.candidates))
	})()

	var results []result
	for _, c := range s.candidates {
		policy := s.policy
		policy.Backoff = c.backoff
		report, err := sim.Run(ctx, s.model, policy, options)
		if bad, ok := errors.AsType[*sim.SettingError](err); ok {
			bad.Setting = "--" + strings.ToLower(bad.Setting) // each flag is named for its field
			return nil, bad
		}
		if err != nil {
			return nil, fmt.Errorf("%v: %w", c.backoff, err)
		}
		results = append(results, result{c, report})
	}
	return results, nil
}

// every calls f once in each period, until stop is called.
func every(period time.Duration, f func()) (stop func()) {
	stopped := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			select {
			case <-time.After(period):
				f()
			case <-stopped:
				return
			}
		}
	})
	return func() {
		close(stopped)
		wg.Wait()
	}
}

// save writes the file that a flag asks for, if it does.
func save(flagName, path string, render func() ([]byte, error)) error {
	if path == "" {
		return nil
	}
	content, err := render()
	if err == nil {
		err = os.WriteFile(path, content, 0o666)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", flagName, err)
	}
	return nil
}
