package natsretry_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/adapters/natsretry"
	"github.com/retrypipe/retrypipe/adapters/natsretry/internal/local"
	"github.com/retrypipe/retrypipe/stage"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

// The stream puts each account in one of four partitions, and each partition has a
// consumer that keeps the order of its accounts.
func ExampleRun() {
	dir := must(os.MkdirTemp("", "natsretry"))
	defer os.RemoveAll(dir)
	s := must(local.Start(&server.Options{StoreDir: dir}))
	defer local.Stop(s)
	conn := must(nats.Connect(s.ClientURL(), nats.MaxReconnects(-1)))
	defer conn.Close()
	js := must(jetstream.New(conn))
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead.>"}}))
	must(js.CreateStream(ctx, jetstream.StreamConfig{
		Name: "ORDERS", Subjects: []string{"orders.*"},
		SubjectTransform: &jetstream.SubjectTransformConfig{Source: "orders.*", Destination: "orders.{{partition(4,1)}}.{{wildcard(1)}}"},
	}))
	for _, event := range []string{"placed", "paid", "shipped"} {
		must(js.Publish(ctx, "orders.account7", []byte(event)))
	}
	apply := func(ctx context.Context, m jetstream.Msg) error {
		event := string(m.Data())
		if event == "placed" && stage.AttemptNumber(ctx) == 1 {
			return fmt.Errorf("cannot record %q yet", event)
		}
		if fmt.Println(event); event == "shipped" {
			stop()
		}
		return nil
	}

	ended := make(chan error)
	for partition := range 4 { // Each of these could be on a machine of its own.
		c := natsretry.Config{
			Stream:      "ORDERS",
			Consumer:    fmt.Sprint("payments-", partition),
			Filter:      []string{fmt.Sprintf("orders.%d.*", partition)},
			DeadSubject: "dead.orders",
			Stage:       stage.Config[jetstream.Msg]{Workers: 16, Key: jetstream.Msg.Subject},
		}
		go func() { ended <- natsretry.Run(ctx, js, apply, c) }()
	}
	for range 4 {
		if err := <-ended; err != nil {
			log.Panic(err)
		}
	}
	// Output:
	// placed
	// paid
	// shipped
}
