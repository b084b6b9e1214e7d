package broker_test

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/broker"
	"github.com/retrypipe/retrypipe/pipeline"
)

func TestAFailuresTextIsCutAndStaysOnOneLine(t *testing.T) {
	stored := time.Date(2026, 1, 2, 4, 4, 5, 0, time.FixedZone("", 3600))
	f := pipeline.Failure{Stage: "a\nlong name", Err: errors.New("down\r\n\xffééééé"), Outcome: hooks.Exhausted, Attempts: 3}
	require.Equal(t, []broker.Header{
		{"Retrypipe-Time", "2026-01-02T03:04:05Z"},
		{"Retrypipe-Stage", "a l"},
		{"Retrypipe-Error", "down  éé"},
		{"Retrypipe-Outcome", "exhausted"},
		{"Retrypipe-Attempts", "3"},
	}, broker.FailureHeaders(stored, f, 12))
}

func TestALetterThatFailsAgainKeepsItsFirstOriginAndItsLast(t *testing.T) {
	message := map[string]string{"trace": "x", "": "unnamed", "nats-id": "mine"}
	for replay := range 20 {
		letter := map[string]string{broker.HeaderError: strconv.Itoa(replay), "nats-id": "a letter's"}
		for name, inLetter := range broker.NamesInLetter(maps.Keys(message), "Nats-") {
			letter[inLetter] = message[name]
		}
		message = letter
	}
	require.Equal(t, map[string]string{
		"trace": "x", "": "unnamed", "nats-id": "a letter's", "Retrypipe-Original-nats-id": "mine",
		"Retrypipe-Error": "19", "Retrypipe-Original-Retrypipe-Error": "0",
	}, message)
}

func TestOfSeveralEarlierOriginsTheFirstIsKept(t *testing.T) {
	const first = "Retrypipe-Original-Retrypipe-Original-Retrypipe-Error"
	names := []string{"Retrypipe-Error", first, "Retrypipe-Original-Retrypipe-Error"}
	require.Equal(t, map[string]string{first: "Retrypipe-Original-Retrypipe-Error"}, broker.NamesInLetter(slices.Values(names)))
}
