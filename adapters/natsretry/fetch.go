package natsretry

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/clockutil"
)

const (
	// fetchWait is how long a fetch stays open. It is short because a stop waits
	// for it: the client drops what is on its way to a fetch that is cancelled.
	fetchWait = 200 * time.Millisecond
	// A fetch must arrive before the client gives up on it, a second after fetchWait.
	// Its bytes are estimated: under FetchMaxBytes, a replicated consumer ends a
	// fetch before it sends the messages, and the client drops them.
	maxFetch      = 2048
	maxFetchBytes = 8 << 20
)

// fetchAll fetches messages until the shift ends.
func (s *shift) fetchAll() {
	for n := s.awaitRoom(); s.ctx.Err() == nil; n = s.awaitRoom() {
		switch err := s.fetch(n); {
		case errors.Is(err, jetstream.ErrBadRequest):
			s.stop(fmt.Errorf("the server refuses to deliver: %w", err))
		case err != nil:
			s.inspect(s.ctx, requestTimeout)
			_ = clockutil.Sleep(s.ctx, nil, fetchWait/4) // The loop looks at the context.
		case s.turn != nil:
			s.beginTurn()
		}
	}
}

func (s *shift) fetch(n int) error {
	if !s.conn.IsConnected() {
		return errors.New("not connected")
	}
	has := s.settings()
	options := []jetstream.FetchOpt{jetstream.FetchMaxWait(min(fetchWait, cmp.Or(has.MaxRequestExpires, fetchWait)))}
	if s.turn != nil {
		options = append(options, jetstream.FetchPriorityGroup(s.group))
	}
	n = min(n, maxFetch, 1+maxFetchBytes/(1+s.largest), cmp.Or(has.MaxRequestBatch, n))
	batch, err := s.consumer.Fetch(n, options...)
	if err != nil {
		return err
	}
	largest := s.largest / 2
	for m := range batch.Messages() {
		largest = max(largest, len(m.Data()))
		s.largest = largest
		meta, err := m.Metadata()
		if err != nil {
			s.stop(err)
			continue
		}
		d := &delivery{Msg: m, meta: meta}
		fresh := s.held.add(d)
		if s.turn != nil {
			fresh = s.inTurn(d, fresh)
		}
		if fresh {
			s.send(d)
		}
	}
	return batch.Error()
}

// send gives a held message to the stage. After a stop it may stay merely held.
func (s *shift) send(d *delivery) {
	s.pace.fresh.Add(1)
	select {
	case s.in <- d:
	case <-s.ctx.Done():
	}
}
