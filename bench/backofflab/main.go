// Backofflab compares retry settings on a simulated server, in virtual time.
//
// With no flags it compares the usual strategies under contention and prints a table. --trace makes the server from
// a request log, --workers sends the requests through a stage, and --best searches for the best settings. Run it with
// --help for the rest. Package bench/sim describes the models and the measures.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
)

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "backofflab:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	c, err := parseCommand(args)
	if errors.Is(err, flag.ErrHelp) {
		_, err = io.WriteString(stdout, usage())
		return err
	}
	if err != nil {
		return err
	}
	e, err := newExperiment(c, stderr)
	if err != nil {
		return err
	}
	if err := e.run(ctx); err != nil {
		return err
	}

	if c.json {
		fmt.Fprintln(stderr, e.verdict)
		err = writeJSON(stdout, e)
	} else {
		err = writeTable(stdout, e)
	}
	return errors.Join(err, save("--html", c.html, e, page), save("--svg", c.svg, e, mainChart))
}

// save writes the file that a flag asks for, if it does.
func save(flagName, path string, e *experiment, render func(*experiment) []byte) error {
	if path == "" {
		return nil
	}
	if err := os.WriteFile(path, render(e), 0o666); err != nil {
		return fmt.Errorf("%s: %w", flagName, err)
	}
	return nil
}
