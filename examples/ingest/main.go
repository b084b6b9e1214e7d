// Ingest sends each record of a JSON Lines file to an HTTP endpoint as a POST,
// with retries. What it cannot deliver goes to a dead-letter file, which -replay
// sends again. With no flags it sends generated records to a flaky server of its own.
//
// The manual is docs/ingest.md.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/retrypipe/retrypipe/adapters/progress"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

const (
	grace      = 3 * time.Second // how long running calls get after Ctrl-C
	maxWorkers = 1000            // unless -workers says how many
)

// maxBytes is the size of the unfinished lines above which reading waits.
var maxBytes = 64 << 20

func main() {
	o, err := parseFlags()
	if err != nil {
		fmt.Fprintln(os.Stderr, "ingest:", err)
		os.Exit(2)
	}
	if err := ingest(o); err != nil {
		fmt.Fprintln(os.Stderr, "ingest:", err)
		os.Exit(1)
	}
}

func ingest(o options) error {
	in, err := openInput(o)
	if err != nil {
		return err
	}
	defer in.file.Close()
	stop, abort := interrupts()
	dead, err := openDeadLetters(o, in.info)
	if err != nil {
		return err
	}
	lines := pipeline.Generate(in.read)
	if o.checkpoint != "" {
		c, err := resume(o, in, dead)
		if err != nil {
			return errors.Join(fmt.Errorf("-checkpoint %s: %w", o.checkpoint, err), dead.close())
		}
		lines = c.commit(lines, o.checkpoint, dead)
	}
	err = deliver(stop, abort, o, lines, in, dead)
	closeErr := dead.close()
	printNextSteps(o, in, dead, err != nil)
	switch {
	case dead.err != nil && o.checkpoint == "":
		return fmt.Errorf("-dead: %w; the letters that it lacks are on standard error: save them to a file for -replay", dead.err)
	case closeErr != nil:
		return closeErr
	case errors.Is(err, context.Canceled):
		return errors.New("interrupted")
	case err == nil && dead.saved > 0:
		return fmt.Errorf("%d not delivered; the first: %s", dead.saved, cmp.Or(dead.first, "in an earlier run"))
	}
	return err
}

// deliver runs the pipeline. When it returns, each line that was read is delivered,
// a dead letter, or past the checkpoint.
func deliver(stop, abort context.Context, o options, lines pipeline.Stream[pipeline.Line], in *input, dead *deadLetters) error {
	url, workers := o.url, cmp.Or(o.workers, maxWorkers)
	if url == "" {
		server := startDemoServer()
		defer server.Close()
		url = server.URL
		fmt.Println("No -url: sending to a flaky demo server, which keeps nothing.")
	}
	breaker := stage.NoBreaker
	if o.outage > 0 {
		breaker = stage.NewBreaker(stage.BreakerConfig{MaxHold: o.outage})
	}
	send := stage.Retry(newSender(abort, url, workers).send, stage.Config[record]{
		Name:     "send",
		Workers:  workers,
		Adaptive: o.workers == 0,
		Breaker:  breaker,
		Grace:    grace,
		Policy:   stage.Policy{MaxAttempts: o.attempts, Backoff: o.backoff, AttemptTimeout: o.timeout},
	})
	if o.status != "" {
		server, err := serveStatus(o.status, send)
		if err != nil {
			return fmt.Errorf("-status: %w", err)
		}
		defer server.Close()
	}
	stop, end := progress.Show(stop, os.Stdout, 0)
	defer end()

	lines = lines.MaxWeight(maxBytes, func(line pipeline.Line) int { return len(line.Text) })
	err := pipeline.Then(pipeline.Parse(lines, in.parse), send).
		DeadLetters(func(ctx context.Context, f pipeline.Failure) error {
			// Going on would wait as long again for each part of the rest of the input.
			if errors.Is(f.Err, stage.ErrBreakerOpen) && !in.ended.Load() {
				return fmt.Errorf("the endpoint has been down for the %v of -outage: %w", o.outage, f.Err)
			}
			return dead.save(ctx, in.letter(f))
		}).
		Drain(stop)

	stopped, ok := errors.AsType[*pipeline.Error](err)
	if !ok {
		return cmp.Or(err, in.err)
	}
	unfinished := slices.DeleteFunc(stopped.Unfinished, func(f pipeline.Failure) bool { return f.Stage == "sink" })
	if len(unfinished) == 0 && in.ended.Load() && errors.Is(stopped.Err, context.Canceled) {
		return nil // The last calls ended within the grace.
	}
	if o.checkpoint != "" {
		return stopped.Err // The next run reads the unfinished lines again.
	}
	for _, f := range unfinished {
		if err := dead.save(stop, in.letter(f)); err != nil {
			_ = json.NewEncoder(os.Stderr).Encode(in.letter(f)) // There is no other place for it.
		}
	}
	return stopped.Err
}

// interrupts returns contexts that end on the first Ctrl-C and on the second.
// Neither kills the program, since it has unfinished records to save.
func interrupts() (first, second context.Context) {
	signal.Ignore(syscall.SIGPIPE) // In "ingest | tee log", Ctrl-C kills the reader of our output.
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // Under nohup it is.
		signal.Notify(signals, syscall.SIGHUP)
	}
	first, endFirst := context.WithCancel(context.Background())
	second, endSecond := context.WithCancel(context.Background())
	go func() {
		<-signals
		endFirst()
		fmt.Printf("\nStopping. Running calls get %v; Ctrl-C again cuts them off.\n", grace)
		<-signals
		endSecond()
	}()
	return first, second
}
