package main

import (
	"errors"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

func TestOffATerminalProgressShowsOnlyOutages(t *testing.T) {
	stats := stage.Stats{Running: 2, Waiting: 3, Retries: 4, BreakerErr: errors.New("refused"), Outcomes: map[hooks.Outcome]int64{hooks.Succeeded: 5}}
	for terminal, progress := range map[bool]string{
		true: "\r\x1b[K5 delivered, 4 retries, 0.2s; 2 running, 3 waiting" +
			"\r\x1b[K5 delivered, 4 retries, 0.4s; the endpoint is down: refused" +
			"\r\x1b[K5 delivered, 4 retries, 0.6s; the endpoint is down: refused" +
			"\r\x1b[K5 delivered, 4 retries, 0.8s; 2 running, 3 waiting\r\x1b[K",
		false: "5 delivered, 4 retries, 0.4s; the endpoint is down: refused\n5 delivered, 4 retries, 0.8s; 2 running, 3 waiting\n",
	} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			open := []int{0, 1, 1, 0, 0}
			end := showProgress(&out, terminal, func() stage.Stats {
				stats.OpenBreakers, open = open[0], open[1:]
				return stats
			})
			time.Sleep(900 * time.Millisecond)
			end()
			require.Equal(t, progress+"5 delivered, 4 retries, 0.9s\n", strings.NewReplacer("\x1b[?7l", "", "\x1b[?7h", "").Replace(out.String()))
		})
	}
}

func TestUnderGoRunThePrintedCommandIsGoRun(t *testing.T) {
	defer func(program string) { os.Args[0] = program }(os.Args[0])
	os.Args[0] = "/tmp/go-build123/b001/exe/ingest"
	require.Regexp(t, `^go run \S+/examples/ingest\b`, command(0))
}
