package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

type Reading struct {
	Sensor  string
	Celsius float64
}

func Example() {
	dir, _ := os.MkdirTemp("", "outbox")
	defer os.RemoveAll(dir)
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	upload := func(_ context.Context, r Reading) error {
		fmt.Println(r.Sensor, r.Celsius)
		stop()
		return nil
	}

	box, err := outbox.Open[Reading](filepath.Join(dir, "readings.db"), outbox.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer box.Close()

	if err := box.Put(ctx, Reading{"attic", 21.5}, Reading{"attic", 22}); err != nil {
		log.Panic(err)
	}

	err = box.Run(ctx, upload, stage.Config[Reading]{
		Workers: 8,
		Key:     func(r Reading) string { return r.Sensor },
		Dedupe:  true,
		Grace:   5 * time.Second,
	})
	fmt.Println(err)
	// Output:
	// attic 22
	// <nil>
}

func ExampleOutbox_DeadLetters() {
	dir, _ := os.MkdirTemp("", "outbox")
	defer os.RemoveAll(dir)
	box, err := outbox.Open[Reading](filepath.Join(dir, "readings.db"), outbox.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer box.Close()
	ctx := context.Background()
	running, stop := context.WithCancel(ctx)
	defer stop()
	refuse := func(context.Context, Reading) error {
		stop()
		return strategy.Permanent(errors.New("unknown sensor"))
	}
	if err := errors.Join(
		box.Put(ctx, Reading{"cellar", 9}),
		box.Run(running, refuse, stage.Config[Reading]{Grace: time.Minute}),
	); err != nil {
		log.Panic(err)
	}

	for letter, err := range box.DeadLetters(ctx) {
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(letter.ID, letter.Item.Sensor, letter.Outcome, letter.Err)
		if _, err := box.Replay(ctx, letter.ID); err != nil {
			log.Panic(err)
		}
	}
	fmt.Println(box.Stats())
	// Output:
	// 1 cellar declined unknown sensor
	// {1 0} <nil>
}

type Webhook struct{ Host, Event string }

func (w Webhook) Endpoint() string { return w.Host }

func ExampleOutbox_Drain() {
	dir, _ := os.MkdirTemp("", "outbox")
	defer os.RemoveAll(dir)
	box, err := outbox.Open[Webhook](filepath.Join(dir, "webhooks.db"), outbox.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer box.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	if err := box.Put(ctx, Webhook{"example.com", "order.paid"}); err != nil {
		log.Panic(err)
	}
	post := func(context.Context, Webhook) error {
		time.AfterFunc(time.Second/2, stop) // The example does not wait for the retries.
		return errors.New("503 Service Unavailable")
	}

	err = box.Drain(ctx, post, stage.Config[Webhook]{
		Workers: 1000,
		Group:   stage.Grouping[Webhook]{Of: Webhook.Endpoint, Workers: 8, Breaker: &stage.BreakerConfig{}},
		Policy: stage.Policy{
			MaxAttempts:    7,
			AttemptTimeout: 15 * time.Second,
			Backoff:        strategy.Schedule(5*time.Second, 5*time.Minute, 2*time.Hour, 10*time.Hour, 24*time.Hour, 36*time.Hour),
		},
	})
	fmt.Println(errors.Is(err, context.Canceled))

	ctx = context.Background()
	for item, err := range box.Items(ctx, outbox.Filter{Group: "example.com"}) {
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(item.ID, item.Progress.Attempts, item.Err)
	}
	// Output:
	// true
	// 1 1 503 Service Unavailable
}
