package eventloop_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/internal/eventloop"
)

func drain(l *eventloop.Loop[string]) (seen []string) {
	for e, ok := l.Next(); ok; e, ok = l.Next() {
		seen = append(seen, fmt.Sprint(e, " ", l.Now()))
	}
	return seen
}

func TestEventsAndTheLatestAlarmComeInOrderOfTime(t *testing.T) {
	var l eventloop.Loop[string]
	l.After(3*time.Second, "last")
	l.After(2*time.Second, "first")
	l.SetAlarm(l.Instant()+time.Second, "replaced")
	l.SetAlarm(l.Instant()+2*time.Second, "alarm")
	require.Equal(t, []string{"first 2s", "alarm 2s", "last 3s"}, drain(&l))
}

func TestAnAlarmCanBeAtTheStartOrInThePastOrOff(t *testing.T) {
	var l eventloop.Loop[string]
	start := l.Instant()
	l.SetAlarm(start, "alarm")
	l.After(time.Second, "event")
	require.Equal(t, []string{"alarm 0s", "event 1s"}, drain(&l))

	l.SetAlarm(start, "overdue")
	require.Equal(t, []string{"overdue 1s"}, drain(&l))

	l.SetAlarm(start+time.Hour, "alarm")
	l.SetAlarm(0, "off")
	require.Empty(t, drain(&l))
}
