package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"net/url"
	"time"

	"github.com/retrypipe/retrypipe/strategy"
)

type options struct {
	in, replay, url, dead   string
	checkpoint, status      string
	workers, attempts, skip int
	backoff                 strategy.Backoff
	timeout, outage         time.Duration
}

func parseFlags() (o options, err error) {
	flag.StringVar(&o.in, "in", "", "the JSON Lines `file` to send, or - for standard input (default: generated records)")
	flag.StringVar(&o.replay, "replay", "", "a dead-letter `file` to send again, in place of -in")
	flag.IntVar(&o.skip, "skip", 0, "pass over the first `n` lines of -in or -replay")
	flag.StringVar(&o.url, "url", "", "the `URL` to POST each record to (default: a flaky demo server)")
	flag.StringVar(&o.dead, "dead", "", "the `file` to append undelivered records to (default: a new dead-*.jsonl)")
	flag.StringVar(&o.checkpoint, "checkpoint", "", "a `file` to keep the progress in, so that the same command carries on after a crash")
	flag.IntVar(&o.workers, "workers", 0, "calls at once (default: as many as the endpoint handles well, up to 1000)")
	flag.IntVar(&o.attempts, "attempts", 8, "calls for one record, the first included")
	flag.TextVar(&o.backoff, "backoff", strategy.Exponential(500*time.Millisecond).Max(30*time.Second).Jitter(strategy.FullJitter),
		"the `strategy` for waits between attempts")
	flag.DurationVar(&o.timeout, "timeout", 30*time.Second, "time limit for one call")
	flag.DurationVar(&o.outage, "outage", 10*time.Minute, "how long to wait for an endpoint that is down; 0 does not wait")
	flag.StringVar(&o.status, "status", "", "an `address`, such as :8080, for a page that shows what is stuck")
	flag.Parse()

	// An unset shell variable must not turn a real job into the demo.
	flag.Visit(func(f *flag.Flag) {
		if f.Value.String() == "" {
			err = fmt.Errorf("-%s is empty", f.Name)
		} else if f.Name == "workers" && o.workers < 1 {
			err = fmt.Errorf("-workers is %d; it must be 1 or more", o.workers)
		}
	})
	if err != nil {
		return o, err
	}
	if o.outage == 0 { // An adaptive limit slows down to a few calls a second in an outage, which is also a wait.
		o.workers = cmp.Or(o.workers, 64)
	}
	return o, o.validate()
}

func (o options) validate() error {
	switch {
	case flag.NArg() > 0:
		return errors.New("an argument has no flag; name the file with -in, and the endpoint with -url")
	case o.in != "" && o.replay != "":
		return errors.New("-in and -replay are both set; run them one after the other")
	case o.outage < 0:
		return fmt.Errorf("-outage is %v; it must be 0 or more", o.outage)
	case o.attempts < 1:
		return fmt.Errorf("-attempts is %d; it must be 1 or more", o.attempts)
	case o.skip < 0:
		return fmt.Errorf("-skip is %d; it must be 0 or more", o.skip)
	case o.timeout <= 0:
		return fmt.Errorf("-timeout is %v; it must be above 0", o.timeout)
	case o.url == "":
		return nil
	case o.in == "" && o.replay == "":
		return errors.New("-url needs -in or -replay; generated records go only to the demo server")
	}
	if u, err := url.Parse(o.url); err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return errors.New("-url is not a valid http:// or https:// URL") // It is not quoted, as it may hold a password.
	}
	return nil
}
