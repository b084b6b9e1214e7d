package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/retrypipe/retrypipe/adapters/kafkaretry"
	"github.com/retrypipe/retrypipe/adapters/statuspage"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

// syncTable keeps a table up to date with a topic of changes. When stop ends, it finishes the records that it
// has taken. What has not finished 10 seconds later, as in an outage, is cut off, and Kafka delivers it again.
func syncTable(stop context.Context, s settings, table *table, page *statuspage.Page) error {
	ctx, cutOff := context.WithCancel(context.WithoutCancel(stop))
	defer cutOff()
	defer context.AfterFunc(stop, func() { time.AfterFunc(10*time.Second, cutOff) })()

	brokers := kgo.SeedBrokers(strings.Fields(strings.ReplaceAll(s.brokers, ",", " "))...)
	producer, err := kgo.NewClient(brokers) // for dead letters
	if err != nil {
		return fmt.Errorf("-brokers: %w", err)
	}
	defer producer.Close()
	source := kafkaretry.Config{Client: []kgo.Opt{brokers}, Group: s.group, Topics: []string{s.topic}, CommitEvery: s.commitEvery}
	if s.instance != "" {
		source.Client = append(source.Client, kgo.InstanceID(s.instance))
	}

	enrich := stage.Retry(addRegion(s.accounts), stage.Config[Row]{
		Name: "enrich", Key: Row.Account, Workers: 512, Adaptive: true,
		Policy: stage.Policy{MaxAttempts: 10, AttemptTimeout: 10 * time.Second},
	})
	save := stage.RetryBatch(table.upsert,
		stage.Batching[Row]{Size: 500, Linger: 100 * time.Millisecond, SameKey: true, Isolate: true},
		stage.Config[Row]{Name: "save", Key: Row.Account})
	defer page.Add("enrich", enrich)()
	defer page.Add("save", save)()

	records := kafkaretry.Consume(source).Until(stop.Done())
	rows := pipeline.Then(pipeline.Parse(records, parse), enrich)
	saved := pipeline.Then(rows, save)
	return saved.DeadLetterBatches(kafkaretry.DeadLetterBatches(producer, s.topic+".dead")).Drain(ctx)
}
