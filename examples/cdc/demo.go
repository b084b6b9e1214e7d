package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/retrypipe/retrypipe/adapters/kafkaretry"
	"github.com/retrypipe/retrypipe/clockutil"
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

// deadLetters returns all that a topic of one partition has.
func deadLetters(ctx context.Context, broker *kfake.Cluster, topic string) (letters []*kgo.Record, err error) {
	reader, err := kgo.NewClient(kgo.SeedBrokers(broker.ListenAddrs()...), kgo.ConsumeTopics(topic))
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	for len(letters) < int(broker.PartitionInfo(topic, 0).HighWatermark) && err == nil {
		fetches := reader.PollFetches(ctx)
		letters, err = append(letters, fetches.Records()...), fetches.Err()
	}
	return letters, err
}

// demo starts a broker with made-up records, and runs work until all are committed. It takes
// the service down after a third of them, and at the end prints the dead letters.
func demo(ctx context.Context, s settings, service *flakyService, out io.Writer, work func(context.Context, settings) error) error {
	broker, err := startBroker(s.topic, s.topic+".dead")
	if err != nil {
		return err
	}
	defer broker.Close()
	s.brokers = broker.ListenAddrs()[0]
	producer, err := kgo.NewClient(kgo.SeedBrokers(s.brokers))
	if err != nil {
		return err
	}
	defer producer.Close()
	if err := producer.ProduceSync(context.WithoutCancel(ctx), demoRecords(s.topic, s.records)...).FirstErr(); err != nil {
		return err
	}

	working, stop := context.WithCancel(ctx)
	outage := sync.OnceFunc(func() {
		fmt.Fprintf(out, "the account service is down for %v\n", s.outage)
		service.down.Store(true)
		time.AfterFunc(s.outage, func() { service.down.Store(false) })
	})
	var worker sync.WaitGroup
	worker.Go(func() {
		defer stop()
		err = work(working, s)
	})
	for committedRecords(broker, s.group, s.topic) < s.records && clockutil.Sleep(working, nil, 20*time.Millisecond) == nil {
		if service.requests.Load() > int64(s.records/3) {
			outage()
		}
	}
	stop()
	worker.Wait()

	letters, readErr := deadLetters(context.WithoutCancel(ctx), broker, s.topic+".dead")
	for _, letter := range letters {
		headers := map[string][]byte{}
		for _, h := range letter.Headers {
			headers[h.Key] = h.Value
		}
		fmt.Fprintf(out, "dead letter from %s: %s\n", headers[kafkaretry.HeaderStage], headers[kafkaretry.HeaderError])
	}
	return errors.Join(err, readErr)
}
