package strategy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"
)

// maxScheduleDelays bounds a schedule, so that its text has a bounded length too.
const maxScheduleDelays = 1000

// Schedule waits each of the delays in turn, and then the last one again after every later attempt. It takes from
// 1 to 1,000 delays. It does not limit the attempts: to use each delay once, allow one attempt more than there are
// delays.
func Schedule(delays ...time.Duration) Backoff {
	packed := make([]byte, 0, bytesPerDelay*len(delays))
	for _, d := range delays {
		packed = binary.LittleEndian.AppendUint64(packed, uint64(d))
	}
	b := newBackoff(schedule, 0)
	b.delays = delayList(packed)
	return b.checked()
}

// delayList holds the delays of a schedule. It is a string because a slice would make Backoff incomparable.
type delayList string

const bytesPerDelay = 8

func (l delayList) len() int { return len(l) / bytesPerDelay }

func (l delayList) at(i int) time.Duration {
	return time.Duration(binary.LittleEndian.Uint64([]byte(l[i*bytesPerDelay:][:bytesPerDelay])))
}

// after returns the delay that follows the given attempt.
func (l delayList) after(attempt int) time.Duration { return l.at(min(max(attempt, 1), l.len()) - 1) }

var errEmptySchedule = errors.New("the schedule has no delays; it needs at least one")

func (l delayList) check() error {
	switch {
	case l.len() == 0:
		return errEmptySchedule
	case l.len() > maxScheduleDelays:
		return fmt.Errorf("the schedule has %d delays; the limit is %d", l.len(), maxScheduleDelays)
	}
	for i := range l.len() {
		if l.at(i) < 0 {
			return negative(fmt.Sprintf("delay %d", i+1), l.at(i))
		}
	}
	return nil
}

// String lists the delays as people write them: "2h", not "2h0m0s".
func (l delayList) String() string {
	texts := make([]string, l.len())
	for i := range texts {
		texts[i] = strings.Replace(strings.Replace(l.at(i).String(), "m0s", "m", 1), "h0m", "h", 1)
	}
	return strings.Join(texts, ", ")
}

// parseSchedule reads the delays at the start of parts, and returns the "name=value" parts that follow them.
func parseSchedule(parts []string) (b Backoff, settings []string, err error) {
	var delays []time.Duration
	for i, part := range parts {
		if strings.Contains(part, "=") {
			break
		}
		d, err := time.ParseDuration(strings.TrimSpace(part))
		if err != nil {
			return Backoff{}, nil, fmt.Errorf("delay %d: %w", i+1, err)
		}
		delays = append(delays, d)
	}
	return Schedule(delays...), parts[len(delays):], nil
}
