package pgoutbox_test

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/adapters/pgoutbox"
	"github.com/retrypipe/retrypipe/stage"
)

type Webhook struct{ Host, Event string }

func (w Webhook) Endpoint() string { return w.Host }

func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Panic(err)
	}
	defer pool.Close()
	post := func(context.Context, Webhook) error { return nil }

	config := stage.Config[Webhook]{Workers: 100, Key: Webhook.Endpoint}
	box, err := pgoutbox.Open(ctx, pool, "webhooks", config, outbox.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer box.Close()

	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "update orders set paid = true where id = 7"); err != nil {
			return err
		}
		return box.PutTx(ctx, tx, Webhook{"example.com", "order.paid"})
	})
	if err != nil {
		log.Panic(err)
	}

	err = box.Run(ctx, post, config) // on every replica
	log.Print(err)
}
