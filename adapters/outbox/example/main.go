// Command example sends readings to a service that fails half of its calls. Kill
// it at any moment, with kill -9 too, and start it again: every reading that was
// stored is sent, in the order of its sensor.
//
//	go run ./adapters/outbox/example [-file readings.db] [-readings 20]
//
// It ends when nothing is pending. With -readings 0 it only sends what is left.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

type reading struct {
	Sensor string
	Taken  time.Time
}

func (r reading) String() string { return r.Sensor + " " + r.Taken.Format("15:04:05.000") }

func main() {
	path := flag.String("file", "readings.db", "the outbox")
	readings := flag.Int("readings", 20, "how many new readings to take")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, *path, *readings)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, w io.Writer, path string, readings int) (err error) {
	out := log.New(w, "", 0)
	box, err := outbox.Open[reading](path, outbox.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, box.Close()) }()
	report := func() error {
		stats, err := box.Stats()
		out.Printf("%s: %d pending, %d dead", path, stats.Pending, stats.Dead)
		return err
	}
	if err := report(); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	measured := make(chan error)
	go func() {
		err := measure(ctx, out, box, readings)
		stop()
		measured <- err
	}()

	err = box.Run(ctx, func(ctx context.Context, r reading) error { return send(ctx, out, r) }, stage.Config[reading]{
		Workers: 4,
		Key:     func(r reading) string { return r.Sensor },
		Grace:   time.Second,
		Policy:  stage.Policy{Backoff: strategy.Exponential(200 * time.Millisecond).Max(2 * time.Second)},
	})
	stop()
	return errors.Join(err, <-measured, report())
}

// measure stores the readings, and returns when nothing is pending or ctx ends.
func measure(ctx context.Context, out *log.Logger, box *outbox.Outbox[reading], readings int) error {
	sensors := []string{"attic", "cellar", "porch"}
	for i := 0; clockutil.Sleep(ctx, nil, 200*time.Millisecond) == nil; i++ {
		if i < readings {
			r := reading{sensors[i%len(sensors)], time.Now()}
			if err := box.Put(context.WithoutCancel(ctx), r); err != nil {
				return err
			}
			out.Printf("stored %v", r)
		} else if stats, err := box.Stats(); err != nil || stats.Pending == 0 {
			return err
		}
	}
	return nil
}

// send stands for the service.
func send(ctx context.Context, out *log.Logger, r reading) error {
	if rand.N(2) == 0 {
		out.Printf("failed %v (attempt %d)", r, stage.AttemptNumber(ctx))
		return errors.New("the service is down")
	}
	out.Printf("sent   %v (attempt %d)", r, stage.AttemptNumber(ctx))
	return nil
}
