package natsretry

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/retrypipe/retrypipe/pipeline"
)

// The headers of a dead letter. docs/jetstream.md says what each holds.
const (
	HeaderStream     = "Retrypipe-Stream"
	HeaderConsumer   = "Retrypipe-Consumer"
	HeaderSubject    = "Retrypipe-Subject"
	HeaderSequence   = "Retrypipe-Sequence"
	HeaderTime       = "Retrypipe-Time"
	HeaderStage      = "Retrypipe-Stage"
	HeaderError      = "Retrypipe-Error"
	HeaderOutcome    = "Retrypipe-Outcome"
	HeaderAttempts   = "Retrypipe-Attempts"
	HeaderDeliveries = "Retrypipe-Deliveries"
	HeaderPart       = "Retrypipe-Part"
	HeaderInlined    = "Retrypipe-Inlined"

	// OriginalPrefix goes before each original header that starts with "Nats-" or "Retrypipe-".
	OriginalPrefix = "Retrypipe-Original-"
)

const (
	maxErrorSize = 1 << 10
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
	origin := nats.Header{
		jetstream.MsgIDHeader: {id},
		HeaderStream:          {meta.Stream},
		HeaderConsumer:        {meta.Consumer},
		HeaderSubject:         {d.Subject()},
		HeaderSequence:        {strconv.FormatUint(meta.Sequence.Stream, 10)},
		HeaderTime:            {meta.Timestamp.UTC().Format(time.RFC3339Nano)},
	}
	errorSize := min(maxErrorSize, limit/8)
	ours := join(origin, nats.Header{
		HeaderError:      {oneLine(fmt.Sprint(why.Err), errorSize)},
		HeaderOutcome:    {why.Outcome.String()},
		HeaderAttempts:   {strconv.Itoa(why.Attempts)},
		HeaderDeliveries: {strconv.FormatUint(meta.NumDelivered, 10)},
	})
	theirs, body := originalHeaders(d), d.Data()

	// Where a letter is cut must not depend on why the message failed, or the parts
	// written before and after a crash would not fit together.
	reserved := sizeOf(origin) + errorSize + spareSize
	if why.Stage != "" {
		ours.Set(HeaderStage, oneLine(why.Stage, errorSize/4))
		reserved += len(HeaderStage) + errorSize/4
	}
	size := sizeOf(theirs)
	unsendable := size == 0 && len(theirs) > 0
	if tooLarge := size > 0 && reserved+size > min(maxHeaderSize, limit-1); unsendable || tooLarge {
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

func originalHeaders(m jetstream.Msg) nats.Header {
	kept := nats.Header{}
	for name, values := range m.Headers() {
		if lower := strings.ToLower(name); strings.HasPrefix(lower, "nats-") || strings.HasPrefix(lower, "retrypipe-") {
			name = OriginalPrefix + name
		}
		kept[name] = values
	}
	return kept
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

// oneLine returns at most size bytes of text, with nothing that could end a header.
func oneLine(text string, size int) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, strings.ToValidUTF8(text[:min(len(text), size)], ""))
}
