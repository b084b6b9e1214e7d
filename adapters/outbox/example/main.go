// Command example sends webhooks to three endpoints of its own, which fail half of their
// calls. Kill it at any moment, with kill -9 too, and start it again: every event that was
// stored is sent, in the order of its endpoint.
//
//	go run ./adapters/outbox/example [-file webhooks.db] [-events 20]
//	go run ./adapters/outbox/example -postgres postgres://localhost/mydb
//
// On PostgreSQL, several can run at once. It ends when nothing is pending.
package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/retrypipe/retrypipe/adapters/httpretry"
	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/adapters/pgoutbox"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

type webhook struct{ Path, Body string }

func (w webhook) endpoint() string { return w.Path }

var config = stage.Config[webhook]{
	Workers: 16,
	Key:     webhook.endpoint,
	Group:   stage.Grouping[webhook]{Of: webhook.endpoint, Breaker: &stage.BreakerConfig{}},
	Grace:   time.Second,
	Policy:  stage.Policy{AttemptTimeout: 5 * time.Second, Backoff: strategy.Exponential(100 * time.Millisecond).Max(time.Second)},
}

func main() {
	path := flag.String("file", "webhooks.db", "the outbox")
	postgres := flag.String("postgres", "", "the URL of a database, to use in place of the file")
	events := flag.Int("events", 20, "how many new events to store")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, log.New(os.Stdout, "", 0), *path, *postgres, *events)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out *log.Logger, path, postgres string, events int) error {
	if postgres == "" {
		box, err := outbox.Open[webhook](path, outbox.Options{})
		if err != nil {
			return err
		}
		return errors.Join(send(ctx, out, box, events), box.Close())
	}
	pool, err := pgxpool.New(ctx, postgres)
	if err != nil {
		return err
	}
	defer pool.Close()
	box, err := pgoutbox.Open(ctx, pool, "example", config, outbox.Options{})
	if err != nil {
		return err
	}
	return errors.Join(send(ctx, out, box.Outbox, events), box.Close())
}

func send(ctx context.Context, out *log.Logger, box *outbox.Outbox[webhook], events int) error {
	endpoints := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if rand.N(2) == 0 {
			out.Printf("failed %s %s", r.URL.Path, body)
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		out.Printf("sent   %s %s", r.URL.Path, body)
	}))
	defer endpoints.Close()

	for i := range events {
		w := webhook{[]string{"/alice", "/bob", "/carol"}[i%3], time.Now().Format("15:04:05.000000")}
		if err := box.Put(ctx, w); err != nil {
			return err
		}
		out.Printf("stored %s %s", w.Path, w.Body)
	}
	return box.Drain(ctx, func(ctx context.Context, w webhook) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoints.URL+w.Path, strings.NewReader(w.Body))
		if err != nil {
			return strategy.Permanent(err)
		}
		response, err := http.DefaultClient.Do(request)
		if err := httpretry.Check(response, err); err != nil {
			return err
		}
		return response.Body.Close()
	}, config)
}
