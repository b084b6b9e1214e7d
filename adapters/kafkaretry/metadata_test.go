package kafkaretry

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/retrypipe/retrypipe/internal/seeded"
)

var someCommit = commitID{"payments", topicPartition{"orders", 3}, 100}

func encode(id commitID, p progress, limit int) string {
	return encodeMetadata(id, p.epoch, p.finished, limit)
}

// The fixture was written by version 1, and must never change: brokers hold such commits.
func TestMetadataOfVersion1IsRead(t *testing.T) {
	data, err := os.ReadFile("testdata/metadata-v1.json")
	require.NoError(t, err)
	var commits []struct {
		Group, Topic, Metadata string
		Partition, Epoch       int32
		Offset                 int64
		Finished               [][2]int64
	}
	require.NoError(t, json.Unmarshal(data, &commits))
	require.NotEmpty(t, commits)
	for _, c := range commits {
		id, want := commitID{c.Group, topicPartition{c.Topic, c.Partition}, c.Offset}, progress{epoch: c.Epoch}
		for _, r := range c.Finished {
			want.finished = append(want.finished, offsetRange{r[0], r[1]})
		}
		require.Equal(t, want, decodeMetadata(id, c.Metadata))
		require.Equal(t, c.Metadata, encode(id, want, defaultMetadataLimit))
	}
}

func TestMetadataKeepsTheFirstRangesThatFit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		whole, next := progress{epoch: rapid.Int32().Draw(t, "epoch")}, someCommit.offset-1
		for _, size := range rapid.SliceOfN(rapid.Int64Range(1, 1<<40), 1, 100).Draw(t, "sizes") {
			start := next + rapid.Int64Range(1, 300).Draw(t, "unfinished")
			next = start + size
			whole.finished = append(whole.finished, offsetRange{start, next})
		}
		require.Equal(t, whole, decodeMetadata(someCommit, encode(someCommit, whole, defaultMetadataLimit)))

		limit := rapid.IntRange(0, 200).Draw(t, "limit")
		metadata := encode(someCommit, whole, limit)
		require.LessOrEqual(t, len(metadata), limit)
		kept := decodeMetadata(someCommit, metadata).finished
		require.True(t, slices.Equal(whole.finished[:len(kept)], kept))
		require.True(t, limit < 50 || len(kept) > 0)
	})
}

func TestMetadataHasRoomForAFullPartitionOfScatteredRecords(t *testing.T) {
	var p progress
	for i := range int64(2000) {
		p.finished = append(p.finished, offsetRange{someCommit.offset + 50*i + 1, someCommit.offset + 50*i + 50})
	}
	require.Equal(t, p, decodeMetadata(someCommit, encode(someCommit, p, defaultMetadataLimit)))
}

func TestMetadataThatIsNotOursForThisCommitIsIgnored(t *testing.T) {
	good := encode(someCommit, progress{[]offsetRange{{101, 150}, {160, 170}}, 2}, defaultMetadataLimit)
	require.Len(t, decodeMetadata(someCommit, good).finished, 2)

	for _, other := range []commitID{
		{"payments", topicPartition{"orders", 3}, 99},
		{"payments", topicPartition{"orders", 4}, 100},
		{"payments", topicPartition{"refunds", 3}, 100},
		{"shipping", topicPartition{"orders", 3}, 100},
	} {
		require.Zero(t, decodeMetadata(other, good), other)
	}
	damaged := []string{
		"kgo-6f1c2a4e-member", strings.TrimPrefix(good, metadataPrefix), strings.Replace(good, "1:", "2:", 1), good + "AAAA",
	}
	for i := range good {
		damaged = append(damaged, good[:i])
		for bit := range 8 {
			damaged = append(damaged, good[:i]+string([]byte{good[i] ^ 1<<bit})+good[i+1:])
		}
	}
	for _, metadata := range damaged {
		require.Zero(t, decodeMetadata(someCommit, metadata), "%q", metadata)
	}
}

// These were written by version 2, and must never change.
func TestMetadataOfVersion2IsRead(t *testing.T) {
	const note, ranges = "retrypipe2:11,105,true,e838f04f;", "retrypipe1:BICJep1dq4w"
	got, rest := decodeCrashNote(someCommit, note+ranges)
	require.Equal(t, crashNote{11, 105, true}, got)
	require.Equal(t, ranges, rest)

	got, rest = decodeCrashNote(someCommit, ranges)
	require.Zero(t, got)
	require.Equal(t, ranges, rest)

	got, _ = decodeCrashNote(commitID{"payments", topicPartition{"orders", 3}, 99}, note)
	require.Zero(t, got)
	for i := range note {
		got, _ = decodeCrashNote(someCommit, note[:i]+string([]byte{note[i] ^ 1})+note[i+1:])
		require.Zero(t, got)
	}
}

func FuzzCrashNote(f *testing.F) {
	f.Add(encodeCrashNote(someCommit, crashNote{3, 105, false}) + "rest")
	f.Add("retrypipe2:-1,0,true,0;")
	f.Fuzz(func(t *testing.T, metadata string) {
		note, rest := decodeCrashNote(someCommit, metadata)
		require.GreaterOrEqual(t, note.crashes, 0)
		require.Equal(t, metadata, encodeCrashNote(someCommit, note)+rest)
	})
}

// Each input is also tried with a right checksum, or the fuzzer would never get past that.
func FuzzMetadata(f *testing.F) {
	f.Add(int64(100), []byte(encode(someCommit, progress{[]offsetRange{{101, 150}}, 2}, defaultMetadataLimit)))
	f.Add(int64(0), []byte{2, 20, 7, 3})
	f.Add(int64(0), []byte{2, 3, 0, 3, 0})
	f.Add(int64(0), []byte{2, 0})
	f.Add(int64(0), []byte{2, 3})
	f.Add(int64(-1), []byte{2, 2})
	f.Add(int64(math.MaxInt64-2), []byte{0, 4})
	f.Add(int64(5), binary.AppendUvarint([]byte{0, 3}, math.MaxUint64))
	f.Add(int64(5), binary.AppendVarint(nil, math.MaxInt64))
	f.Fuzz(func(t *testing.T, offset int64, data []byte) {
		id := someCommit
		id.offset = offset
		sealed := metadataPrefix + metadataEncoding.EncodeToString(binary.BigEndian.AppendUint32(slices.Clone(data), id.checksum(data)))
		for _, metadata := range []string{string(data), sealed} {
			p := decodeMetadata(id, metadata)
			previousEnd := offset - 1
			for _, r := range p.finished {
				require.Less(t, previousEnd, r.start)
				require.Less(t, r.start, r.end)
				require.GreaterOrEqual(t, r.start, int64(0))
				previousEnd = r.end
			}
			if len(p.finished) > 0 {
				require.Equal(t, p, decodeMetadata(id, encode(id, p, len(metadata))))
			}
		}
	})
}
