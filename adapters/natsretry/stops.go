package natsretry

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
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

// recordGracefulStop runs before the session hands any message back. It leaves the
// consumer alone until a held message is halfway to being a suspect, which is rare.
func (s *session) recordGracefulStop() {
	if slices.ContainsFunc(s.held.all(), func(d *delivery) bool { return d.meta.NumDelivered >= uint64(s.suspectAfter()/2) }) {
		s.note(stopsKey, withStop)
	}
	if s.onTrial.Load() { // The next process would take this stop for a crash.
		s.note(groupKey, func(*jetstream.ConsumerInfo) string { return noGroup })
	}
}

// withStop returns a consumer's record with one more graceful stop.
func withStop(info *jetstream.ConsumerInfo) string {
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
	return string(record)
}

// note writes a value in the consumer's metadata, and reports whether it is stored.
func (s *session) note(key string, value func(*jetstream.ConsumerInfo) string) bool {
	s.noting.Lock()
	defer s.noting.Unlock()
	if !s.conn.IsConnected() {
		return false
	}
	ctx, cancel := requestContext(s.ctx)
	defer cancel()
	info, err := s.consumer.Info(ctx)
	if err == nil {
		config := info.Config
		config.Metadata = map[string]string{}
		maps.Copy(config.Metadata, info.Config.Metadata)
		config.Metadata[key] = value(info)
		_, err = s.stream.UpdateConsumer(ctx, config)
	}
	if err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
		s.log().WarnContext(ctx, "natsretry: cannot write the consumer's metadata, so MaxDeliveries may stop a harmless message",
			"key", key, "error", err)
	}
	return err == nil
}
