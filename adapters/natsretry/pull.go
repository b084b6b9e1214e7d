package natsretry

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	pinHeader = "Nats-Pin-Id"
	// A pull looks for a silent server each pullSilence past its expiry. While the connection
	// lasts, it gives up only after maxSilentLooks, since a message that came later would be
	// seen by nobody until AckWait.
	pullSilence    = time.Second
	maxSilentLooks = 5
)

var (
	// errNextTooLarge ends a pull whose MaxBytes has no room for the next message.
	errNextTooLarge = errors.New("the next message does not fit")
	errNoAnswer     = errors.New("the server does not answer; is a permission missing?")
)

// pullRequest is the body of a request for messages.
type pullRequest struct {
	Batch    int           `json:"batch"`
	MaxBytes int           `json:"max_bytes,omitempty"`
	Expires  time.Duration `json:"expires"`
	Group    string        `json:"group,omitempty"`
	Pin      string        `json:"id,omitempty"`
}

// pull makes one request for messages, within the consumer's limits, and calls receive for each,
// with its size. It returns once all that the server sent have arrived.
//
// The client's Fetch cannot be used. It takes a stored message with a Status header
// and no body for the server's own, and a stored Nats-Pin-Id header for the pin. It
// also drops the messages that a replicated consumer sends after the closing status.
func (s *source) pull(n, maxBytes int, receive func(m *nats.Msg, size int)) error {
	if !s.conn.IsConnected() {
		return nats.ErrDisconnected
	}
	has := s.settings()
	req := pullRequest{
		Batch:    min(n, maxFetch, cmp.Or(has.MaxRequestBatch, n)),
		MaxBytes: min(maxBytes, cmp.Or(has.MaxRequestMaxBytes, maxBytes)),
		Expires:  min(fetchWait, cmp.Or(has.MaxRequestExpires, fetchWait)),
		Group:    s.group, Pin: s.pin,
	}
	body, _ := json.Marshal(req)                                   // Numbers and strings cannot fail.
	replies, end, err := s.ask(body, req.Batch+1, s.pullSubject()) // the messages, and a status
	defer end()
	if err != nil {
		return err
	}

	silence := time.NewTicker(req.Expires + pullSilence)
	defer silence.Stop()
	var status error
	var got, bytes, silentLooks int
	reconnects := s.conn.Stats().Reconnects
	for expected := req.Batch; got < expected && (req.MaxBytes == 0 || bytes < req.MaxBytes); {
		select {
		case <-silence.C:
			silentLooks++
			wasCut := !s.conn.IsConnected() || s.conn.Stats().Reconnects != reconnects
			if len(replies) == 0 && (wasCut || silentLooks >= maxSilentLooks) {
				return cmp.Or(status, errNoAnswer)
			}
		case m := <-replies:
			if m.Reply == "" { // Every stored message has a subject to acknowledge it on.
				expected, status = 0, s.statusError(m)
				if unsent, err := strconv.Atoi(m.Header.Get("Nats-Pending-Messages")); err == nil {
					expected = req.Batch - unsent
				}
				continue
			}
			size := m.Size() - s.takePin(m)
			got, bytes, silentLooks = got+1, bytes+size, 0
			receive(m, size)
		}
	}
	return status
}

func (s *source) pullSubject() string {
	prefix, options := jetstream.DefaultAPIPrefix, s.js.Options()
	if options.Domain != "" {
		prefix = "$JS." + options.Domain + ".API."
	} else if options.APIPrefix != "" {
		prefix = strings.TrimSuffix(options.APIPrefix, ".") + "."
	}
	return prefix + "CONSUMER.MSG.NEXT." + s.Stream + "." + s.Consumer
}

// takePin removes the pin that the server has put after a message's own headers,
// and returns the bytes that it took. The server does not count them in MaxBytes.
func (s *source) takePin(m *nats.Msg) (size int) {
	pins := m.Header[pinHeader]
	if !s.Exclusive || len(pins) == 0 {
		return 0
	}
	last := len(pins) - 1
	s.pin, m.Header[pinHeader] = pins[last], pins[:last]
	size = len(pinHeader) + len(": \r\n") + len(s.pin)
	if last == 0 {
		delete(m.Header, pinHeader)
	}
	if len(m.Header) == 0 {
		m.Header = nil
		size += len("NATS/1.0\r\n\r\n")
	}
	return size
}

// statusError returns why the server closed a request, or nil if it just expired.
func (s *source) statusError(status *nats.Msg) error {
	code, description := status.Header.Get("Status"), status.Header.Get("Description")
	switch {
	case code == "404", code == "408", code == "409" && description == "Batch Completed":
		return nil
	case code == "409" && description == "Message Size Exceeds MaxBytes":
		return errNextTooLarge
	case code == "400":
		return fmt.Errorf("%w: %s", jetstream.ErrBadRequest, description)
	case code == "423": // The pin has expired, or moved to another process.
		s.pin = ""
	}
	return fmt.Errorf("status %s %s", code, description)
}
