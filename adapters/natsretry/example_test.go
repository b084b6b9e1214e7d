package natsretry_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/adapters/natsretry"
	"github.com/retrypipe/retrypipe/adapters/natsretry/internal/local"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

// connectLocal starts a server with the stream DEAD.
func connectLocal() (js jetstream.JetStream, stop func()) {
	dir := must(os.MkdirTemp("", "natsretry"))
	s := must(local.Start(&server.Options{StoreDir: dir}))
	js = must(jetstream.New(must(nats.Connect(s.ClientURL(), nats.MaxReconnects(-1)))))
	must(js.CreateStream(context.Background(), jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead.>"}}))
	return js, func() {
		js.Conn().Close()
		local.Stop(s)
		os.RemoveAll(dir)
	}
}

// The stream puts each account in one of four partitions, and each partition has a
// consumer that keeps the order of its accounts.
func ExampleRun() {
	js, disconnect := connectLocal()
	defer disconnect()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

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
		fmt.Println(event)
		if event == "shipped" {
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

// A runner's figures can be read at any time, as otelretry's Watch does.
func ExampleNewRunner() {
	js, disconnect := connectLocal()
	defer disconnect()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders"}}))
	must(js.Publish(ctx, "orders", []byte("order 1")))
	charge := func(context.Context, jetstream.Msg) error {
		stop()
		return nil
	}
	c, ended := natsretry.Config{Stream: "ORDERS", Consumer: "payments", DeadSubject: "dead.orders"}, make(chan error)

	runner := natsretry.NewRunner(js, charge, c)
	go func() { ended <- runner.Run(ctx) }()

	err := <-ended
	fmt.Println(runner.Name(), runner.Stats().Outcomes, err)
	// Output: payments map[succeeded:1] <nil>
}

type Row struct {
	Name    string
	Balance int
}

func (r Row) Account() string { return r.Name }

// Each message holds rows of one account. The second is not JSON, and becomes a dead letter.
func ExampleConsume() {
	js, disconnect := connectLocal()
	defer disconnect()
	ctx := context.Background()
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.*"}}))
	for _, body := range []string{`[{"Name":"a","Balance":1}]`, `oops`, `[{"Name":"a","Balance":2},{"Name":"a","Balance":3}]`} {
		must(js.Publish(ctx, "orders.a", []byte(body)))
	}
	parse := func(m jetstream.Msg) (rows []Row, err error) {
		err = json.Unmarshal(m.Data(), &rows)
		return rows, err
	}
	enough := make(chan struct{})
	upsert := func(_ context.Context, rows []Row) ([]struct{}, error) {
		for _, row := range rows {
			fmt.Println(row.Name, row.Balance)
			if row.Balance == 3 {
				close(enough)
			}
		}
		return nil, nil
	}

	messages := natsretry.Consume(js, natsretry.SourceConfig{Stream: "ORDERS", Consumer: "ledger", Exclusive: true})
	save := stage.RetryBatch(upsert,
		stage.Batching[Row]{Size: 500, Linger: 100 * time.Millisecond, SameKey: true, Isolate: true},
		stage.Config[Row]{Key: Row.Account})
	saved := pipeline.Then(pipeline.Parse(messages, parse), save).DeadLetters(natsretry.DeadLetters(js, "dead.orders"))
	if err := saved.Until(enough).Drain(ctx); err != nil {
		log.Panic(err)
	}

	letter := must(must(js.Stream(ctx, "DEAD")).GetMsg(ctx, 1))
	fmt.Printf("dead in %s: %s\n", letter.Header.Get(natsretry.HeaderStage), letter.Data)
	// Output:
	// a 1
	// a 2
	// a 3
	// dead in parse-2: oops
}
