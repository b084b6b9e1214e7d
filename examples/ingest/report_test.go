package main

import (
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

func TestProgressShowsOnlyOnATerminal(t *testing.T) {
	stats := stage.Stats{Running: 2, Waiting: 3, Retries: 4, Outcomes: map[hooks.Outcome]int64{hooks.Succeeded: 5}}
	for terminal, progress := range map[bool]string{
		true:  "\r\x1b[K5 delivered, 4 retries, 0.2s; 2 running, 3 waiting\r\x1b[K",
		false: "",
	} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			end := showProgress(&out, terminal, func() stage.Stats { return stats })
			time.Sleep(300 * time.Millisecond)
			end()
			require.Equal(t, progress+"5 delivered, 4 retries, 0.3s\n", out.String())
		})
	}
}

func TestUnderGoRunThePrintedCommandIsGoRun(t *testing.T) {
	defer func(program string) { os.Args[0] = program }(os.Args[0])
	os.Args[0] = "/tmp/go-build123/b001/exe/ingest"
	require.Regexp(t, `^go run \S+/examples/ingest\b`, command(0))
}
