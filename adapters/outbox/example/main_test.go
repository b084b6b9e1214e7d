package main

import (
	"context"
	"log"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/internal/pgtest"
	"github.com/retrypipe/retrypipe/strategy"
)

// output interrupts the program at its first failed call.
type output struct {
	strings.Builder
	interrupt func()
}

func (o *output) Write(line []byte) (int, error) {
	if strings.HasPrefix(string(line), "failed") {
		o.interrupt()
	}
	return o.Builder.Write(line)
}

func TestASecondStartSendsWhatTheFirstLeft(t *testing.T) {
	config.Policy.Backoff = strategy.Fixed(0)
	for _, store := range []string{"file", "PostgreSQL"} {
		t.Run(store, func(t *testing.T) {
			path, url := filepath.Join(t.TempDir(), "webhooks.db"), ""
			if store == "PostgreSQL" {
				url = pgtest.Start(t, "fsync=off").URL
			}
			interrupted, interrupt := context.WithCancel(t.Context())
			out := &output{interrupt: interrupt}
			require.ErrorIs(t, run(interrupted, log.New(out, "", 0), path, url, 30), context.Canceled)
			require.NoError(t, run(t.Context(), log.New(out, "", 0), path, url, 0))

			for _, endpoint := range []string{"/alice", "/bob", "/carol"} {
				events := func(verb string) (all []string) {
					for _, match := range regexp.MustCompile(verb+` +`+endpoint+` (\S+)`).FindAllStringSubmatch(out.String(), -1) {
						all = append(all, match[1])
					}
					return all
				}
				require.Len(t, events("stored"), 10)
				require.True(t, slices.Equal(events("stored"), events("sent")), out.String())
			}
		})
	}
}
