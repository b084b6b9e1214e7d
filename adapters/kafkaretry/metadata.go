package kafkaretry

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"strings"
)

// The metadata of a commit lists the finished offsets past the committed one.
// Version 1 is metadataPrefix, and then these in base64 without padding:
//
//	varint   the highest leader epoch that had been read
//	for each finished range, in order:
//	  uvarint  its length × 2, plus 1 if the next field is present
//	  uvarint  the unfinished offsets before it; 1 if absent
//	uint32   a big-endian CRC-32 of the commit's identity and all of the above
//
// So a lone unfinished record usually takes one or two bytes. A commit with no
// finished range has empty metadata.
const metadataPrefix = "retrypipe1:"

// Version 2 puts a crashNote before that, and is only written if there is one. The
// checksum is of the text between the colon and the last comma:
//
//	retrypipe2:CRASHES,ROUND,ALONE,CHECKSUM;
const crashNotePrefix = "retrypipe2:"

// defaultMetadataLimit is the default of the broker's offset.metadata.max.bytes.
const defaultMetadataLimit = 4096

var metadataEncoding = base64.RawStdEncoding.Strict()

// offsetRange is the offsets from start up to, but not including, end.
type offsetRange struct{ start, end int64 }

// progress is what a commit's metadata says.
type progress struct {
	finished []offsetRange // ascending, with at least one offset between any two
	epoch    int32         // a record with a later leader epoch was written after the commit
}

// commitID is what metadata belongs to. It is part of the checksum, so metadata
// that a tool has copied to another offset, partition or group is ignored.
type commitID struct {
	group string
	topicPartition
	offset int64
}

func (id commitID) checksum(payload []byte) uint32 {
	identity := fmt.Appendf(nil, "%s\x00%s\x00%d\x00%d\x00", id.group, id.topic, id.number, id.offset)
	return crc32.Update(crc32.ChecksumIEEE(identity), crc32.IEEETable, payload)
}

func encodeCrashNote(id commitID, note crashNote) string {
	if note.crashes <= 0 {
		return ""
	}
	text := fmt.Appendf(nil, "%d,%d,%t", note.crashes, note.round, note.alone)
	return fmt.Sprintf("%s%s,%08x;", crashNotePrefix, text, id.checksum(text))
}

// decodeCrashNote returns the note that metadata starts with, if it is whole and for this commit.
func decodeCrashNote(id commitID, metadata string) (note crashNote, rest string) {
	_, err := fmt.Sscanf(metadata, crashNotePrefix+"%d,%d,%t", &note.crashes, &note.round, &note.alone)
	rest, isWhole := strings.CutPrefix(metadata, encodeCrashNote(id, note))
	if err != nil || !isWhole || note.crashes <= 0 {
		return crashNote{}, metadata
	}
	return note, rest
}

// encodeMetadata returns at most limit bytes. It leaves out the last ranges if
// they do not fit, which only makes their records come again.
func encodeMetadata(id commitID, epoch int32, finished []offsetRange, limit int) string {
	room := metadataEncoding.DecodedLen(limit-len(metadataPrefix)) - crc32.Size
	payload := binary.AppendVarint(nil, int64(epoch))
	next := id.offset
	for _, r := range finished {
		longer := appendRange(payload, uint64(r.start-next), uint64(r.end-r.start))
		if len(longer) > room {
			break
		}
		payload, next = longer, r.end
	}
	if next == id.offset {
		return ""
	}
	return metadataPrefix + metadataEncoding.EncodeToString(binary.BigEndian.AppendUint32(payload, id.checksum(payload)))
}

func appendRange(payload []byte, unfinished, length uint64) []byte {
	if unfinished == 1 {
		return binary.AppendUvarint(payload, length<<1)
	}
	return binary.AppendUvarint(binary.AppendUvarint(payload, length<<1|1), unfinished)
}

// decodeMetadata returns no progress for metadata that is damaged, of another
// version, from another client or for another commit.
func decodeMetadata(id commitID, metadata string) progress {
	text, ours := strings.CutPrefix(metadata, metadataPrefix)
	data, err := metadataEncoding.DecodeString(text)
	if !ours || err != nil || len(data) < crc32.Size || id.offset < 0 {
		return progress{}
	}
	payload, checksum := data[:len(data)-crc32.Size], data[len(data)-crc32.Size:]
	epoch, size := binary.Varint(payload)
	if binary.BigEndian.Uint32(checksum) != id.checksum(payload) || size <= 0 || epoch != int64(int32(epoch)) {
		return progress{}
	}
	p, offset := progress{epoch: int32(epoch)}, id.offset
	for payload = payload[size:]; len(payload) > 0; payload = payload[size:] {
		var head uint64
		head, size = binary.Uvarint(payload)
		length, unfinished := head>>1, uint64(1)
		if size > 0 && head&1 == 1 {
			payload = payload[size:]
			unfinished, size = binary.Uvarint(payload)
		}
		offsetsLeft := uint64(math.MaxInt64 - offset)
		overflows := unfinished > offsetsLeft || length > offsetsLeft-unfinished
		touchesPrevious := unfinished == 0 && len(p.finished) > 0
		if size <= 0 || length == 0 || overflows || touchesPrevious {
			return progress{}
		}
		start := offset + int64(unfinished)
		offset = start + int64(length)
		p.finished = append(p.finished, offsetRange{start, offset})
	}
	return p
}
