package main

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/retrypipe/retrypipe/adapters/kafkaretry"
	"github.com/retrypipe/retrypipe/adapters/statuspage"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

// A syncer keeps a table up to date with a topic of changes.
type syncer struct {
	source   kafkaretry.Config
	accounts *accounts
	table    *table
	producer *kgo.Client // for dead letters
	dead     string      // their topic
	page     *statuspage.Page
}

// run works until stop is closed, and then finishes the records that it has taken.
func (s syncer) run(ctx context.Context, stop <-chan struct{}) error {
	enrich := stage.Retry(s.accounts.addRegion, stage.Config[Row]{
		Name: "enrich", Key: Row.Account, Workers: 512, Adaptive: true,
		Policy: stage.Policy{MaxAttempts: 10, AttemptTimeout: 10 * time.Second},
	})
	save := stage.RetryBatch(s.table.upsert,
		stage.Batching[Row]{Size: 500, Linger: 100 * time.Millisecond, SameKey: true, Isolate: true},
		stage.Config[Row]{Name: "save", Key: Row.Account})
	defer s.page.Add("enrich", enrich)()
	defer s.page.Add("save", save)()

	records := kafkaretry.Consume(s.source).Until(stop)
	rows := pipeline.Then(pipeline.Parse(records, parse), enrich)
	saved := pipeline.Then(rows, save)
	return saved.DeadLetterBatches(kafkaretry.DeadLetterBatches(s.producer, s.dead)).Drain(ctx)
}
