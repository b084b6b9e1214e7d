// Command example shares 30 orders among three workers. Payments fail now and then
// and are retried; every tenth order is refused, and becomes a dead letter.
//
//	go run ./adapters/natsretry/example [-url nats://localhost:4222]
//
// Without -url it starts a server of its own. It makes the streams EXAMPLE_ORDERS
// and EXAMPLE_DEAD, and deletes them at the end.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/adapters/natsretry"
	"github.com/retrypipe/retrypipe/adapters/natsretry/internal/local"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

const orders, workers = 30, 3

func main() {
	url := flag.String("url", "", "a NATS server with JetStream; by default, one in this process")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, *url)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// work is what each machine runs.
func work(ctx context.Context, js jetstream.JetStream, charge func(context.Context, jetstream.Msg) error) error {
	return natsretry.Run(ctx, js, charge, natsretry.Config{
		Stream:      "EXAMPLE_ORDERS",
		Consumer:    "payments",
		DeadSubject: "example.dead",
		Stage:       stage.Config[jetstream.Msg]{Workers: 4, Grace: 5 * time.Second},
	})
}

func run(ctx context.Context, w io.Writer, url string) error {
	if url == "" {
		dir, err := os.MkdirTemp("", "natsretry")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		s, err := local.Start(&server.Options{StoreDir: dir})
		if err != nil {
			return err
		}
		defer local.Stop(s)
		url = s.ClientURL()
	}
	conn, err := nats.Connect(url, nats.MaxReconnects(-1))
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}

	for _, name := range []string{"orders", "dead"} {
		c := jetstream.StreamConfig{Name: "EXAMPLE_" + strings.ToUpper(name), Subjects: []string{"example." + name}}
		if _, err := js.CreateStream(ctx, c); err != nil {
			return err
		}
		defer js.DeleteStream(context.WithoutCancel(ctx), c.Name) //nolint:errcheck // The next run would use it again.
	}
	for i := range orders {
		if _, err := js.Publish(ctx, "example.orders", fmt.Appendf(nil, "order %d", i+1)); err != nil {
			return err
		}
	}
	return share(ctx, log.New(w, "", 0), js)
}

// share runs the workers until every order is charged or dead.
func share(ctx context.Context, out *log.Logger, js jetstream.JetStream) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var ended atomic.Int32
	report := func(format string, values ...any) {
		if out.Printf(format, values...); ended.Add(1) == orders {
			stop()
		}
	}
	_, err := js.Conn().Subscribe("example.dead", func(m *nats.Msg) {
		report("dead: %s, %s: %s", m.Data, m.Header.Get(natsretry.HeaderOutcome), m.Header.Get(natsretry.HeaderError))
	})
	if err != nil {
		return err
	}
	var machines sync.WaitGroup
	errs := make([]error, workers)
	for i := range workers {
		charge := func(ctx context.Context, m jetstream.Msg) error { // It stands for a payment service.
			time.Sleep(50 * time.Millisecond)
			if bytes.HasSuffix(m.Data(), []byte("0")) {
				return strategy.Permanent(errors.New("the card is refused"))
			} else if stage.AttemptNumber(ctx) < 3 && rand.N(3) == 0 {
				return errors.New("the payment service is busy")
			}
			report("worker %d charged %s (attempt %d)", i+1, m.Data(), stage.AttemptNumber(ctx))
			return nil
		}
		machines.Go(func() {
			errs[i] = work(ctx, js, charge)
			stop()
		})
	}
	machines.Wait()
	return errors.Join(errs...)
}
