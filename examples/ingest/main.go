// Ingest sends each record of a JSON Lines file to an HTTP endpoint as a POST,
// with retries. What it cannot deliver goes to a dead-letter file, which -replay
// sends again. With no flags it sends generated records to a flaky server of its own.
//
// The manual is docs/ingest.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

// grace is how long running calls get after Ctrl-C.
const grace = 3 * time.Second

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
	url := o.url
	if url == "" {
		server := startDemoServer()
		defer server.Close()
		url = server.URL
		fmt.Println("No -url: sending to a flaky demo server, which keeps nothing.")
	}

	send := stage.Retry(newSender(abort, url, o.workers).send, stage.Config[record]{
		Name:    "send",
		Workers: o.workers,
		Grace:   grace,
		Policy:  stage.Policy{MaxAttempts: o.attempts, Backoff: o.backoff, AttemptTimeout: o.timeout},
	})
	endProgress := showProgress(os.Stdout, isTerminal(os.Stdout), send.Stats)
	err = pipeline.Then(pipeline.Generate(in.read), send).
		DeadLetters(func(_ context.Context, f pipeline.Failure) error {
			in.release(f.Item.(record))
			return dead.save(f)
		}).
		ForEach(stop, func(_ context.Context, r record) error {
			in.release(r)
			return nil
		})
	endProgress()

	if stopped, ok := errors.AsType[*pipeline.Error](err); ok {
		for _, f := range stopped.Unfinished {
			if f.Stage == send.Name() { // The others were delivered, and stand before the sink.
				dead.rescue(f)
			}
		}
		err = stopped.Err
	}
	closeErr := dead.close()
	printNextSteps(o, in, dead)
	switch {
	case closeErr != nil:
		return closeErr
	case in.ended && dead.saved == 0 && errors.Is(err, context.Canceled):
		return nil // The last calls ended within the grace.
	case errors.Is(err, context.Canceled):
		return errors.New("interrupted")
	case err == nil && dead.saved > 0:
		return fmt.Errorf("%d not delivered; the first: %s", dead.saved, dead.first)
	}
	return err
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
