package natsretry

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/internal/broker"
	"github.com/retrypipe/retrypipe/pipeline"
)

// The headers of a dead letter. docs/jetstream.md says what each holds.
const (
	HeaderStream     = "Retrypipe-Stream"
	HeaderConsumer   = "Retrypipe-Consumer"
	HeaderSubject    = "Retrypipe-Subject"
	HeaderSequence   = "Retrypipe-Sequence"
	HeaderTime       = broker.HeaderTime
	HeaderStage      = broker.HeaderStage
	HeaderError      = broker.HeaderError
	HeaderOutcome    = broker.HeaderOutcome
	HeaderAttempts   = broker.HeaderAttempts
	HeaderDeliveries = "Retrypipe-Deliveries"
	HeaderPart       = "Retrypipe-Part"
	HeaderInlined    = "Retrypipe-Inlined"

	// OriginalPrefix goes before each original header that starts with "Nats-" or "Retrypipe-".
	OriginalPrefix = broker.OriginalPrefix
)

const (
	// maxHeaderSize is the most that a stream stores.
	maxHeaderSize = math.MaxUint16
	// spareSize is room for the headers that vary between two failures of one
	// message, apart from the error and the stage, and for those of a part.
	spareSize = 256
)

// letter returns the messages that make up the dead letter of d, each of at most
// limit bytes. Their IDs are the same with every delivery, so the server stores them once.
func letter(subject string, d *delivery, why pipeline.Failure, limit int) ([]*nats.Msg, error) {
	meta := d.meta
	id := fmt.Sprintf("%s %s %d %d", meta.Stream, meta.Consumer, meta.Sequence.Stream, meta.Timestamp.UnixNano())
	if earlier := d.letters.Load(); earlier > 0 { // In a pipeline, one message can fail several times.
		id += fmt.Sprint(" #", earlier+1)
	}
	ours := nats.Header{
		jetstream.MsgIDHeader: {id},
		HeaderStream:          {meta.Stream},
		HeaderConsumer:        {meta.Consumer},
		HeaderSubject:         {d.Subject()[:min(len(d.Subject()), limit/4)]},
		HeaderSequence:        {strconv.FormatUint(meta.Sequence.Stream, 10)},
		HeaderTime:            {meta.Timestamp.UTC().Format(time.RFC3339Nano)},
	}
	// Where a letter is cut must not depend on why the message failed, or the parts
	// written before and after a crash would not fit together.
	errorSize := min(broker.MaxErrorSize, limit/8)
	reserved := sizeOf(ours) + errorSize + spareSize
	if why.Stage != "" {
		reserved += len(HeaderStage) + errorSize/4
	}
	ours.Set(HeaderDeliveries, strconv.FormatUint(meta.NumDelivered, 10))
	for _, h := range broker.FailureHeaders(meta.Timestamp, why, errorSize) {
		ours.Set(h.Name, h.Value)
	}

	theirs, body := nats.Header{}, d.Data()
	for name, inLetter := range broker.NamesInLetter(maps.Keys(d.Headers()), "Nats-") {
		theirs[inLetter] = d.Headers()[name]
	}
	size := sizeOf(theirs)
	unsendable := size == 0 && len(theirs) > 0
	// Each part has only the room that the first has beside these headers, so they may take half at most.
	tooLarge := reserved+size > maxHeaderSize || size > (limit-reserved)/2 && reserved+size+len(body) > limit
	if unsendable || size > 0 && tooLarge {
		lines := headerLines(theirs)
		ours.Set(HeaderInlined, strconv.Itoa(len(lines)))
		theirs, body = nil, append(lines, body...)
	}
	if whole := join(ours, theirs); sizeOf(whole)+len(body) <= limit {
		return []*nats.Msg{{Subject: subject, Header: whole, Data: body}}, nil
	}
	room := limit - reserved - sizeOf(theirs)
	if room <= 0 {
		return nil, fmt.Errorf("a message may have only %d bytes, which is too few for a dead letter's headers", limit)
	}

	var parts []*nats.Msg
	for piece := range slices.Chunk(body, room) {
		part := fmt.Sprintf("%d/%d", len(parts)+1, (len(body)+room-1)/room)
		header := join(ours, theirs)
		header.Set(HeaderPart, part)
		header.Set(jetstream.MsgIDHeader, fmt.Sprintf("%s %s %d", id, part, room))
		parts, theirs = append(parts, &nats.Msg{Subject: subject, Header: header, Data: piece}), nil
	}
	return parts, nil
}

func headerLines(h nats.Header) (lines []byte) {
	for _, name := range slices.Sorted(maps.Keys(h)) {
		for _, value := range h[name] {
			lines = fmt.Appendf(lines, "%s: %s\r\n", name, value)
		}
	}
	return lines
}

func join(a, b nats.Header) nats.Header {
	both := maps.Clone(a)
	maps.Copy(both, b)
	return both
}

// sizeOf returns the bytes that h takes, or 0 if the client would refuse to send it.
func sizeOf(h nats.Header) int { return (&nats.Msg{Header: h}).Size() }
