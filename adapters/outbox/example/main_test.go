package main

import (
	"context"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestASecondStartSendsWhatTheFirstLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		path := filepath.Join(t.TempDir(), "readings.db")
		interrupted, cancel := context.WithTimeout(t.Context(), 6100*time.Millisecond)
		defer cancel()
		require.NoError(t, run(interrupted, &out, path, 100))
		require.NoError(t, run(t.Context(), &out, path, 0))

		readings := func(verb string) (all []string) {
			for _, match := range regexp.MustCompile(verb+` +(\S+ \S+)`).FindAllStringSubmatch(out.String(), -1) {
				all = append(all, match[1])
			}
			return all
		}
		require.Len(t, readings("stored"), 30)
		require.ElementsMatch(t, readings("stored"), readings("sent"))
		require.True(t, strings.HasSuffix(out.String(), "0 pending, 0 dead\n"))
	})
}
