package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/retrypipe/retrypipe/adapters/kafkaretry"
)

const demoPartitions = 4

// startBroker starts a Kafka broker in this process, on loopback.
func startBroker(topic, dead string) (*kfake.Cluster, error) {
	return kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(demoPartitions, topic), kfake.SeedTopics(1, dead))
}

// flakyService knows every account but closedAccount. It takes 5 ms, and refuses
// one request in ten, or all of them while it is down.
type flakyService struct {
	down     atomic.Bool
	requests atomic.Int64
}

const closedAccount = "closed"

func regionOf(accountID string) string {
	return []string{"north", "east", "south", "west"}[accountID[len(accountID)-1]%4]
}

func (s *flakyService) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.requests.Add(1)
	time.Sleep(5 * time.Millisecond)
	switch id := r.FormValue("id"); {
	case s.down.Load() || rand.IntN(10) == 0:
		http.Error(w, "try again later", http.StatusServiceUnavailable)
	case id == "" || id == closedAccount:
		http.Error(w, "no such account", http.StatusNotFound)
	default:
		_ = json.NewEncoder(w).Encode(account{regionOf(id)}) // If this fails, the client retries.
	}
}

// demoRecords makes up n records, in which each order changes several times.
// Three are bad: one for each step of the pipeline.
func demoRecords(topic string, n int) []*kgo.Record {
	random := rand.New(rand.NewPCG(1, 2))
	records := make([]*kgo.Record, n)
	for i := range records {
		id := int64(1 + i/3 + random.IntN(10))
		row := Row{ID: id, AccountID: fmt.Sprint("account-", id%200), Status: fmt.Sprint("revision ", i), Cents: random.Int64N(100_000)}
		switch i {
		case n / 2:
			row.AccountID = closedAccount
		case n * 3 / 4:
			row.Cents = -1
		default:
			row.Deleted = random.IntN(20) == 0
		}
		rows := []Row{row}
		if i%10 == 3 && i != n/2 && i != n*3/4 { // a transaction that changes two orders
			rows = append(rows, Row{ID: -id, AccountID: row.AccountID, Status: "refund", Cents: row.Cents})
		}
		value, _ := json.Marshal(rows) // A Row always marshals.
		if i == n/4 {
			value = value[:len(value)/2]
		}
		records[i] = &kgo.Record{Topic: topic, Key: []byte(row.AccountID), Value: value}
	}
	return records
}

// committedRecords returns how many of the topic's records the group has committed.
func committedRecords(broker *kfake.Cluster, group, topic string) (n int) {
	if info := broker.GroupInfo(group); info != nil {
		for _, commit := range info.Commits[topic] {
			n += int(commit.Offset)
		}
	}
	return n
}

// deadLetters returns the first n letters of a topic.
func deadLetters(ctx context.Context, brokers []string, topic string, n int) (letters []*kgo.Record, err error) {
	reader, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ConsumeTopics(topic))
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	for len(letters) < n && err == nil {
		fetches := reader.PollFetches(ctx)
		letters, err = append(letters, fetches.Records()...), fetches.Err()
	}
	return letters, err
}

func header(r *kgo.Record, key string) string {
	for _, h := range r.Headers {
		if h.Key == key {
			return string(h.Value)
		}
	}
	return ""
}

// A demo is the broker and the account service that stand in for real ones.
type demo struct {
	settings
	broker  *kfake.Cluster
	service *flakyService
	out     io.Writer
}

// run keeps s running for as long as play takes.
func (d demo) run(ctx context.Context, s syncer) error {
	ctx, stop := context.WithCancel(ctx)
	played := make(chan error, 1)
	go func() {
		defer stop()
		played <- d.play(ctx, s)
	}()
	err := runUntil(ctx, s)
	stop()
	if playErr := <-played; !errors.Is(playErr, context.Canceled) {
		return errors.Join(err, playErr)
	}
	return err
}

// play writes the records, and takes the service down after a third of them. Once
// all are committed, it prints the dead letters.
func (d demo) play(ctx context.Context, s syncer) error {
	if err := s.producer.ProduceSync(ctx, demoRecords(d.topic, d.records)...).FirstErr(); err != nil {
		return err
	}
	await := func(happened func() bool) {
		for !happened() && ctx.Err() == nil {
			time.Sleep(20 * time.Millisecond)
		}
	}
	allCommitted := func() bool { return committedRecords(d.broker, d.group, d.topic) == d.records }
	await(func() bool { return s.table.saved.Load() >= int64(d.records/3) || allCommitted() })

	fmt.Fprintf(d.out, "the account service is down for %v\n", d.outage)
	d.service.down.Store(true)
	time.AfterFunc(d.outage, func() { d.service.down.Store(false) })
	await(allCommitted)

	letters, err := deadLetters(ctx, d.broker.ListenAddrs(), s.dead, int(d.broker.PartitionInfo(s.dead, 0).HighWatermark))
	for _, letter := range letters {
		fmt.Fprintf(d.out, "dead letter from %s: %s\n", header(letter, kafkaretry.HeaderStage), header(letter, kafkaretry.HeaderError))
	}
	return err
}
