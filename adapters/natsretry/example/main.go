// Command example shares 30 orders among three workers. Payments fail now and then
// and are retried; every tenth order is refused, and becomes a dead letter.
//
//	go run ./adapters/natsretry/example [-url nats://localhost:4222]
//
// Without -url it starts a server of its own. It makes the streams EXAMPLE_ORDERS
// and EXAMPLE_DEAD, and deletes them at the end.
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
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/adapters/natsretry"
	"github.com/retrypipe/retrypipe/adapters/natsretry/internal/local"
	"github.com/retrypipe/retrypipe/clockutil"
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

// charger stands for a payment service.
func charger(out *log.Logger, worker int) func(context.Context, jetstream.Msg) error {
	return func(ctx context.Context, m jetstream.Msg) error {
		time.Sleep(50 * time.Millisecond)
		switch order := string(m.Data()); {
		case strings.HasSuffix(order, "0"):
			return strategy.Permanent(errors.New("the card is refused"))
		case stage.AttemptNumber(ctx) < 3 && rand.N(3) == 0:
			return errors.New("the payment service is busy")
		default:
			out.Printf("worker %d charged %s (attempt %d)", worker, order, stage.AttemptNumber(ctx))
			return nil
		}
	}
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

	var streams []jetstream.Stream
	for _, c := range []jetstream.StreamConfig{
		{Name: "EXAMPLE_ORDERS", Subjects: []string{"example.orders"}, Retention: jetstream.WorkQueuePolicy},
		{Name: "EXAMPLE_DEAD", Subjects: []string{"example.dead"}},
	} {
		stream, err := js.CreateStream(ctx, c)
		if err != nil {
			return err
		}
		defer js.DeleteStream(context.WithoutCancel(ctx), c.Name) //nolint:errcheck // The next run would use it again.
		streams = append(streams, stream)
	}
	return share(ctx, log.New(w, "", 0), js, streams[0], streams[1])
}

// share publishes the orders, and runs the workers until none is left.
func share(ctx context.Context, out *log.Logger, js jetstream.JetStream, queue, dead jetstream.Stream) error {
	for i := range orders {
		if _, err := js.Publish(ctx, "example.orders", fmt.Appendf(nil, "order %d", i+1)); err != nil {
			return err
		}
	}
	working, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan error)
	for i := range workers {
		go func() {
			err := work(working, js, charger(out, i+1))
			stop()
			ended <- err
		}()
	}
	for clockutil.Sleep(working, nil, 50*time.Millisecond) == nil {
		if info, err := queue.Info(working); err == nil && info.State.Msgs == 0 {
			stop()
		}
	}
	var err error
	for range workers {
		err = errors.Join(err, <-ended)
	}
	return errors.Join(err, listDead(ctx, out, dead))
}

func listDead(ctx context.Context, out *log.Logger, dead jetstream.Stream) error {
	for seq := uint64(1); ; seq++ {
		m, err := dead.GetMsg(ctx, seq)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		out.Printf("dead: %s, %s: %s", m.Data, m.Header.Get(natsretry.HeaderOutcome), m.Header.Get(natsretry.HeaderError))
	}
}
