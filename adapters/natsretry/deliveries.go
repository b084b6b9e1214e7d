package natsretry

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/strategy"
)

// The server counts a delivery after a graceful stop as it counts one after a crash.
// So that MaxDeliveries can tell them apart, graceful stops are recorded in the
// consumer's metadata, and taken off the count.
const (
	stopsKey = "retrypipe.graceful_stops"
	// maxStopEntries bounds the record. Past it, the oldest entries are merged.
	maxStopEntries = 32
)

// stopEntry is some graceful stops. Each counts for every message that had been
// delivered by then, whoever held it, which errs towards keeping a message.
type stopEntry struct {
	UpTo  uint64 `json:"up_to"` // a stream sequence number
	Stops uint64 `json:"stops"`
}

// gracefulStops returns a consumer's record, oldest first. A damaged one counts as empty.
func gracefulStops(has *jetstream.ConsumerConfig) (entries []stopEntry) {
	if json.Unmarshal([]byte(has.Metadata[stopsKey]), &entries) != nil {
		return nil
	}
	return entries
}

// stopsSince returns how many graceful stops have followed a message's first delivery.
func stopsSince(sequence uint64, has *jetstream.ConsumerConfig) (stops uint64) {
	for _, entry := range gracefulStops(has) {
		if sequence <= entry.UpTo {
			stops += entry.Stops
		}
	}
	return stops
}

func (s *source) maxDeliveries() uint64 { return uint64(cmp.Or(s.MaxDeliveries, defaultMaxDeliveries)) }

// suspectAfter is the count past which a message may be crashing the process.
func (s *source) suspectAfter() uint64 { return max(s.maxDeliveries()/5, 1) }

// deliveredOver reports whether d has been delivered more than limit times, not
// counting the graceful stops that has records.
func deliveredOver(d *delivery, limit uint64, has *jetstream.ConsumerConfig) bool {
	count := d.meta.NumDelivered
	return count > limit && count-limit > stopsSince(d.meta.Sequence.Stream, has)
}

// markIfSuspect marks a message that has just been fetched, if it may be crashing the process.
func (s *session) markIfSuspect(d *delivery) {
	if deliveredOver(d, s.suspectAfter(), s.settings()) && !s.countsAreFresh {
		s.countsAreFresh = true
		s.inspect(s.ctx, requestTimeout)
	}
	if deliveredOver(d, s.suspectAfter(), s.settings()) {
		d.released = make(chan struct{})
	}
}

func (d *delivery) isSuspect() bool { return d.released != nil }

// checkPoison returns a permanent error for the source's first message that is over MaxDeliveries.
func (s *session) checkPoison(d *delivery) error {
	if !d.isSuspect() || s.poisonCaught.Load() || !deliveredOver(d, s.maxDeliveries(), s.settings()) {
		return nil
	}
	// A graceful stop may have been recorded since the last look. With no answer, the message is spared.
	if info := s.inspect(s.ctx, requestTimeout); info == nil || !deliveredOver(d, s.maxDeliveries(), &info.Config) {
		return nil
	}
	caughtBefore := s.poisonCaught.Swap(true)
	if caughtBefore {
		return nil
	}
	return strategy.Permanent(fmt.Errorf("%w: message %d came %d times, and MaxDeliveries is %d",
		ErrMaxDeliveries, d.meta.Sequence.Stream, d.meta.NumDelivered, s.maxDeliveries()))
}

// recordGracefulStop runs before the session hands any message back. It leaves the
// consumer alone until a held message is halfway to being a suspect, which is rare.
func (s *session) recordGracefulStop() {
	atRisk := func(d *delivery) bool { return d.meta.NumDelivered >= s.suspectAfter()/2 }
	if !s.conn.IsConnected() || !slices.ContainsFunc(s.held.all(), atRisk) {
		return
	}
	ctx, cancel := requestContext(s.ctx)
	defer cancel()
	info, err := s.consumer.Info(ctx)
	if err == nil {
		_, err = s.stream.UpdateConsumer(ctx, withStop(info))
	}
	if err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
		s.log().WarnContext(ctx, "natsretry: cannot note this stop in the consumer's metadata, so it counts towards MaxDeliveries",
			"error", err)
	}
}

// withStop returns a consumer's settings with one more graceful stop.
func withStop(info *jetstream.ConsumerInfo) jetstream.ConsumerConfig {
	entries := slices.DeleteFunc(gracefulStops(&info.Config), func(e stopEntry) bool { return e.UpTo <= info.AckFloor.Stream })
	if last := len(entries) - 1; last >= 0 && entries[last].UpTo == info.Delivered.Stream {
		entries[last].Stops++
	} else {
		entries = append(entries, stopEntry{UpTo: info.Delivered.Stream, Stops: 1})
	}
	for len(entries) > maxStopEntries {
		entries[1].Stops += entries[0].Stops
		entries = entries[1:]
	}
	record, _ := json.Marshal(entries) // Numbers cannot fail.

	config := info.Config
	config.Metadata = map[string]string{}
	maps.Copy(config.Metadata, info.Config.Metadata)
	config.Metadata[stopsKey] = string(record)
	return config
}
