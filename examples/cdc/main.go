// Cdc keeps a SQLite table up to date with a Kafka topic of row changes. It parses
// each record, looks up the account's region over HTTP, and writes in batches.
// Bad records go to a topic of dead letters. The part to copy is pipeline.go.
//
// With no flags it starts its own broker and a flaky account service, and works
// through made-up changes, an outage and three bad records:
//
//	go run ./examples/cdc
//
// To watch an outage, add -status :8080 -outage 2m, and open http://localhost:8080.
//
// With -brokers it reads a real cluster, where the topic and TOPIC.dead must
// exist, until it is interrupted. It may be killed at any time, and several may
// run at once.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/retrypipe/retrypipe/adapters/statuspage"
)

type settings struct {
	brokers, topic, group, instance string
	accounts, db, status            string
	commitEvery, outage             time.Duration
	records                         int
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	s, err := parseFlags(os.Args[1:])
	if err == nil {
		err = run(ctx, s, os.Stdout)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "cdc:", err)
		os.Exit(1)
	}
}

func parseFlags(args []string) (s settings, err error) {
	flags := flag.NewFlagSet("cdc", flag.ExitOnError)
	flags.StringVar(&s.brokers, "brokers", "", "the `addresses` of a cluster, with commas between; by default, a broker in this process")
	flags.StringVar(&s.topic, "topic", "orders", "the topic of changes; dead letters go to TOPIC.dead")
	flags.StringVar(&s.group, "group", "orders", "the consumer group")
	flags.StringVar(&s.instance, "instance", "", "a `name` for this member, so that after a crash it gets its partitions back at once")
	flags.DurationVar(&s.commitEvery, "commit-every", time.Second, "the time between commits")
	flags.StringVar(&s.accounts, "accounts", "", "the `URL` of the account service; by default, a flaky one in this process")
	flags.StringVar(&s.db, "db", "", "the SQLite `file`; without -brokers, a temporary one by default")
	flags.StringVar(&s.status, "status", "", "serve a status page at this `address`, such as :8080")
	flags.IntVar(&s.records, "records", 20_000, "without -brokers: how many records to make up")
	flags.DurationVar(&s.outage, "outage", 2*time.Second, "without -brokers: how long the flaky service is down")
	err = flags.Parse(args)
	service, badURL := url.Parse(s.accounts)
	switch {
	case flags.NArg() > 0:
		err = fmt.Errorf("%q is not a flag", flags.Arg(0))
	case s.brokers != "" && s.db == "":
		err = errors.New("-brokers needs -db, since the group will not read its records again")
	case s.accounts != "" && (badURL != nil || service.Host == "" || (service.Scheme != "http" && service.Scheme != "https")):
		err = fmt.Errorf("-accounts is %q; it must be an http or https URL", s.accounts)
	case s.records < 0:
		err = fmt.Errorf("-records is %d; it must be 0 or more", s.records)
	}
	return s, err
}

// run starts stand-ins for the parts that the flags do not name, and then the pipeline.
func run(ctx context.Context, s settings, out io.Writer) error {
	service := &flakyService{}
	if s.accounts == "" {
		server := httptest.NewServer(service)
		defer server.Close()
		s.accounts = server.URL
	}
	if s.db == "" {
		dir, err := os.MkdirTemp("", "cdc")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		s.db = filepath.Join(dir, "orders.db")
	}
	page := statuspage.New(statuspage.Config{Hosts: []string{s.status}, Describe: func(item any) string { return fmt.Sprint("order ", item.(Row).ID) }})
	if s.status != "" {
		// The page has no log-in, so an address with no host, such as ":8080", is on loopback only.
		if strings.HasPrefix(s.status, ":") {
			s.status = "127.0.0.1" + s.status
		}
		listener, err := net.Listen("tcp", s.status)
		if err != nil {
			return fmt.Errorf("-status: %w", err)
		}
		fmt.Fprintf(out, "the status page is at http://%s/\n", listener.Addr())
		server := &http.Server{Handler: page, ReadHeaderTimeout: 10 * time.Second}
		defer server.Close()
		go server.Serve(listener) //nolint:errcheck // The pipeline goes on without its page.
	}
	table, err := openTable(s.db)
	if err != nil {
		return err
	}
	defer table.db.Close()
	defer func() { fmt.Fprintf(out, "saved %d changes\n", table.saved.Load()) }()
	if s.brokers != "" {
		return syncTable(ctx, s, table, page)
	}
	return demo(ctx, s, service, out, func(ctx context.Context, s settings) error { return syncTable(ctx, s, table, page) })
}
