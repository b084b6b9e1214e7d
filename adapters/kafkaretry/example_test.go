package kafkaretry_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/retrypipe/retrypipe/adapters/kafkaretry"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

func charge(ctx context.Context, r *kgo.Record) (string, error) {
	if string(r.Value) == "created" && stage.AttemptNumber(ctx) == 1 {
		return "", errors.New("the payment service is busy")
	}
	return fmt.Sprintf("%s %s", r.Key, r.Value), nil
}

func Example() {
	broker := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(4, "orders", "orders.dead"))
	defer broker.Close()
	opts := []kgo.Opt{kgo.SeedBrokers(broker.ListenAddrs()...)}
	producer, err := kgo.NewClient(append(opts, kgo.DefaultProduceTopic("orders"))...)
	if err != nil {
		log.Print(err)
		return
	}
	defer producer.Close()
	ctx, stop := context.Background(), make(chan struct{})
	producer.ProduceSync(ctx, kgo.KeyStringRecord("order-1", "created"), kgo.KeyStringRecord("order-1", "paid"))
	store := func(_ context.Context, receipt string) error {
		fmt.Println(receipt)
		if receipt == "order-1 paid" {
			close(stop)
		}
		return nil
	}

	records := kafkaretry.Consume(kafkaretry.Config{Client: opts, Group: "payments", Topics: []string{"orders"}})
	receipts := pipeline.Then(records, stage.Retry(charge, stage.Config[*kgo.Record]{
		Workers: 64,
		Key:     func(r *kgo.Record) string { return string(r.Key) },
	}))
	err = receipts.DeadLetters(kafkaretry.DeadLetters(producer, "orders.dead")).Until(stop).ForEach(ctx, store)

	fmt.Println(err)
	// Output:
	// order-1 created
	// order-1 paid
	// <nil>
}
