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

// pull makes one request for messages, and calls receive for each, with its size.
// It returns once all that the server sent have arrived.
//
// The client's Fetch cannot be used. It takes a stored message with a Status header
// and no body for the server's own, and a stored Nats-Pin-Id header for the pin. It
// also drops the messages that a replicated consumer sends after the closing status.
func (s *source) pull(req pullRequest, receive func(m *nats.Msg, size int)) error {
	req.Group, req.Pin = s.group, s.pin
	body, err := json.Marshal(req)
	if err != nil {
		return err
	}
	inbox, replies := s.conn.NewInbox(), make(chan *nats.Msg, req.Batch+1) // The messages, and a status.
	sub, err := s.conn.ChanSubscribe(inbox, replies)
	if err != nil {
		return err
	}
	defer sub.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	if err := s.conn.PublishRequest(s.pullSubject(), inbox, body); err != nil {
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
				expected, status = sentBefore(m, req), s.statusError(m)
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

// sentBefore returns how many messages the server sent for req before it closed
// the request with status, or 0 if the status does not say.
func sentBefore(status *nats.Msg, req pullRequest) int {
	unsent, err := strconv.Atoi(status.Header.Get("Nats-Pending-Messages"))
	if err != nil {
		return 0
	}
	return req.Batch - unsent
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
