package queues_test

import (
	"context"
	"crypto/md5"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/clockutil"
)

// standIn is one standard queue of SQS, over its JSON protocol. It has the limits that the
// SDK documents: ten in a batch, entries that fail alone, the visibility timeout, a new
// receipt for each delivery, and long polls.
type standIn struct {
	bodies       []string
	emptied      chan struct{}
	failsEntries bool // every seventh entry of a batch fails, by the server's fault
	isDown       func() bool

	mu       sync.Mutex
	messages []*message
	entries  int
	refusals []string // of requests past a limit
}

type message struct {
	body        string
	deliveries  int
	hiddenUntil time.Time
}

func (m *message) receipt() string { return fmt.Sprint(m.body, "#", m.deliveries) }

type request struct {
	MaxNumberOfMessages, WaitTimeSeconds int
	VisibilityTimeout                    time.Duration // in seconds
	Entries                              []entry
}

type entry struct {
	ID                string
	ReceiptHandle     string
	VisibilityTimeout time.Duration // in seconds
}

type object = map[string]any

func newStandIn(n int) *standIn {
	s := &standIn{emptied: make(chan struct{}), isDown: func() bool { return false }}
	for i := range n {
		s.bodies = append(s.bodies, fmt.Sprint("message ", i))
		s.messages = append(s.messages, &message{body: s.bodies[i]})
	}
	return s
}

// Do serves a request with no network.
func (s *standIn) Do(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	if s.ServeHTTP(w, r); r.Context().Err() != nil {
		return nil, r.Context().Err()
	}
	return w.Result(), nil
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var in request
	err := json.NewDecoder(r.Body).Decode(&in)
	action := strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "AmazonSQS.")
	status, out := http.StatusOK, object{}
	switch {
	case s.isDown():
		status, out["__type"] = http.StatusServiceUnavailable, "ServiceUnavailable"
	case err == nil && action == "ReceiveMessage" && in.MaxNumberOfMessages <= 10 && in.WaitTimeSeconds <= 20:
		out["Messages"] = s.longPoll(r.Context(), in)
	case err == nil && strings.HasSuffix(action, "Batch") && len(in.Entries) >= 1 && len(in.Entries) <= 10:
		out = s.batch(action, in.Entries)
	default:
		status, out["__type"] = http.StatusBadRequest, "InvalidParameterValue"
		s.mu.Lock()
		s.refusals = append(s.refusals, fmt.Sprint(action, in, err))
		s.mu.Unlock()
	}
	w.Header().Set("Content-Type", "application/x-amz-json-1.0")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(out)
}

func (s *standIn) longPoll(ctx context.Context, in request) (found []object) {
	until := time.Now().Add(time.Duration(in.WaitTimeSeconds) * time.Second)
	for {
		s.mu.Lock()
		for _, m := range s.messages {
			if len(found) < max(in.MaxNumberOfMessages, 1) && !time.Now().Before(m.hiddenUntil) {
				m.deliveries, m.hiddenUntil = m.deliveries+1, time.Now().Add(in.VisibilityTimeout*time.Second)
				found = append(found, object{"Body": m.body, "MD5OfBody": fmt.Sprintf("%x", md5.Sum([]byte(m.body))), "ReceiptHandle": m.receipt()})
			}
		}
		s.mu.Unlock()
		if len(found) > 0 || time.Now().After(until) || clockutil.Sleep(ctx, nil, 50*time.Millisecond) != nil {
			return found
		}
	}
}

func (s *standIn) batch(action string, entries []entry) object {
	s.mu.Lock()
	defer s.mu.Unlock()
	var successful, failed []object
	for _, e := range entries {
		s.entries++
		i := slices.IndexFunc(s.messages, func(m *message) bool { return m.receipt() == e.ReceiptHandle })
		switch {
		case s.failsEntries && s.entries%7 == 0:
			failed = append(failed, object{"Id": e.ID, "Code": "InternalError", "SenderFault": false})
			continue
		case action == "DeleteMessageBatch" && i < 0: // With an old receipt it succeeds, and deletes nothing.
		case action == "DeleteMessageBatch":
			if s.messages = slices.Delete(s.messages, i, i+1); len(s.messages) == 0 {
				close(s.emptied)
			}
		case i < 0 || !time.Now().Before(s.messages[i].hiddenUntil):
			failed = append(failed, object{"Id": e.ID, "Code": "MessageNotInflight", "SenderFault": true})
			continue
		default:
			s.messages[i].hiddenUntil = time.Now().Add(e.VisibilityTimeout * time.Second)
		}
		successful = append(successful, object{"Id": e.ID})
	}
	return object{"Successful": successful, "Failed": failed}
}
