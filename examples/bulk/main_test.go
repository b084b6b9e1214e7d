package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

func TestOnlyThrottledDocumentsAreSentAgain(t *testing.T) {
	const docs = 10_000
	e, out := newEndpoint(), new(strings.Builder)
	require.NoError(t, run(t.Context(), settings{docs: docs, batch: 500, workers: 4}, e, out))

	want, retries := map[string]int{}, 0
	for d := range generate(docs) {
		switch {
		case d.ID == "doc-10000": // too large even alone
		case throttled(d.ID) && d.Title != "":
			want[d.ID] = 2
			retries++
		default:
			want[d.ID] = 1
		}
	}
	require.Equal(t, want, e.arrivals)
	require.Positive(t, retries)
	require.Contains(t, out.String(), `doc-7000, declined at attempt 1: status 400: "the title is missing"`)
	require.Contains(t, out.String(), "doc-10000, declined at attempt 1: httpretry: status 413")
	require.Contains(t, out.String(), fmt.Sprintf("9998 indexed, 2 dead letters, %d retries;", retries))
}

func TestAShortAnswerIndexesNothing(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "[]") }))
	defer server.Close()
	index := stage.RetryBatch(client{server.Client(), server.URL}.index, stage.Batching[document]{Size: 3}, stage.Config[document]{})
	indexed, err := pipeline.Then(pipeline.From(slices.Values(make([]document, 3))), index).Collect(t.Context())
	require.Empty(t, indexed)
	require.ErrorIs(t, err, stage.ErrBatchLength)
}

func TestBadSettingsAndInterruptsAreErrors(t *testing.T) {
	require.ErrorContains(t, run(t.Context(), settings{docs: -1}, newEndpoint(), io.Discard), "-docs is -1")
	require.ErrorContains(t, run(t.Context(), settings{docs: 1}, newEndpoint(), io.Discard), "Size is 0")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, run(ctx, settings{docs: 1000, batch: 10}, newEndpoint(), io.Discard), context.Canceled)
}
