package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// A test binary that is started with this variable is the command itself.
const beCommand = "CDC_TEST_BE_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(beCommand) != "" {
		main()
		return
	}
	m.Run()
}

// serialRun applies the records one by one, with no code of the pipeline's. It
// returns the table, and the values of the records that are bad.
func serialRun(records []*kgo.Record) (orders map[int64]Row, bad map[string]bool) {
	orders, bad = map[int64]Row{}, map[string]bool{}
	for _, record := range records {
		var rows []Row
		if json.Unmarshal(record.Value, &rows) != nil {
			bad[string(record.Value)] = true
		}
		for _, row := range rows {
			switch {
			case row.AccountID == closedAccount || row.Cents < 0:
				bad[string(record.Value)] = true
			case row.Deleted:
				delete(orders, row.ID)
			default:
				row.Region = regionOf(row.AccountID)
				orders[row.ID] = row
			}
		}
	}
	return orders, bad
}

func readOrders(t *testing.T, path string) map[int64]Row {
	table, err := openTable(path)
	require.NoError(t, err)
	defer table.db.Close()
	rows, err := table.db.Query(`SELECT id, account, region, status, cents FROM orders`)
	require.NoError(t, err)
	defer rows.Close()
	orders := map[int64]Row{}
	for rows.Next() {
		var row Row
		require.NoError(t, rows.Scan(&row.ID, &row.AccountID, &row.Region, &row.Status, &row.Cents))
		orders[row.ID] = row
	}
	require.NoError(t, rows.Err())
	return orders
}

func TestTheDemoEndsWithTheTableOfASerialRunAndALetterFromEachStep(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "my orders #1?.db")
	s, err := parseFlags([]string{"-records", "600", "-outage", "300ms", "-commit-every", "50ms", "-db", path})
	require.NoError(t, err)
	var out bytes.Buffer
	require.NoError(t, run(t.Context(), s, &out))

	require.FileExists(t, path)
	want, _ := serialRun(demoRecords(s.topic, s.records))
	require.Equal(t, want, readOrders(t, path))
	for _, letter := range []string{"parse-1: the record is not a JSON array", "enrich: .*404", "save: .*CHECK constraint failed"} {
		require.Regexp(t, "dead letter from "+letter, out.String())
	}
	require.Equal(t, 3, bytes.Count(out.Bytes(), []byte("dead letter")))
}

func TestTheStatusPageShowsTheOutage(t *testing.T) {
	t.Parallel()
	s, err := parseFlags([]string{"-records", "50", "-status", ":0"})
	require.NoError(t, err)
	service := &flakyService{}
	service.down.Store(true)
	server := httptest.NewServer(service)
	defer server.Close()
	s.accounts = server.URL

	output, out := io.Pipe()
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { assert.NoError(t, run(t.Context(), s, out)) })
	defer service.down.Store(false)
	var address string
	_, err = fmt.Fscanf(output, "the status page is at %s\n", &address)
	require.NoError(t, err)
	require.NoError(t, output.Close())
	require.Contains(t, address, "http://127.0.0.1:")

	require.EventuallyWithT(t, func(t *assert.CollectT) {
		response, err := http.Get(address + "?source=enrich")
		require.NoError(t, err)
		defer response.Body.Close()
		page, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		for _, text := range []string{"enrich", "503", "account-", "order "} {
			require.Contains(t, string(page), text)
		}
	}, time.Minute, 100*time.Millisecond)
}

func TestParse(t *testing.T) {
	for value, want := range map[string]string{
		`[{"id":1,"account":"a"},{"id":2,"account":"a"}]`: "2 rows, <nil>",
		"\uFEFF[{\"ID\":1,\"Account\":\"a\"}]\r\n":        "1 rows, <nil>",
		`{"id":1,"account":"a"}`:                          "not a JSON array",
		`[{"account":"a"}]`:                               `lacks its "id"`,
		`[{"id":1,"account":"b"}]`:                        `the record's key is "a"`,
	} {
		rows, err := parse(&kgo.Record{Key: []byte("a"), Value: []byte(value)})
		require.Contains(t, fmt.Sprint(len(rows), " rows, ", err), want)
	}
	rows, err := parse(&kgo.Record{Key: []byte("a")})
	require.NoError(t, err)
	require.Empty(t, rows)
}

func TestBadFlagsAreRefusedByName(t *testing.T) {
	for want, args := range map[string][]string{
		"-brokers needs -db":    {"-brokers", "localhost:9092"},
		"-accounts is":          {"-accounts", "localhost:8080"},
		"-records is -1":        {"-records", "-1"},
		`"extra" is not a flag`: {"extra"},
	} {
		_, err := parseFlags(args)
		require.ErrorContains(t, err, want)
	}
}
