package kafkaretry

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"
)

// owner is a ledger with the records that it has delivered and not finished.
type owner struct {
	ledger
	inFlight map[int64]*entry
}

func newOwner() *owner { return &owner{ledger{position: -1}, map[int64]*entry{}} }

// deliver returns the offsets of those records that the ledger does not skip.
func (o *owner) deliver(records ...*kgo.Record) (offsets []int64) {
	for _, r := range records {
		if o.read(r) {
			e := &entry{record: r}
			o.add(e, r)
			o.inFlight[r.Offset], offsets = e, append(offsets, r.Offset)
		}
	}
	return offsets
}

func (o *owner) finish(offsets ...int64) {
	for _, offset := range offsets {
		o.release(o.inFlight[offset])
		delete(o.inFlight, offset)
	}
}

// successor returns the owner that starts from a commit made now.
func (o *owner) successor(limit int) *owner {
	next, at := newOwner(), o.commitOffset()
	next.position, next.epoch = at.Offset, at.Epoch
	next.inherited = decodeMetadata(commitID{offset: at.Offset}, o.metadata("", topicPartition{}, limit))
	return next
}

// logOf has a record for each letter, with that key. A dash has no key, and a space is a gap.
func logOf(keys string) (records []*kgo.Record) {
	for offset, key := range keys {
		r := &kgo.Record{Offset: int64(offset)}
		if key != '-' {
			r.Key = []byte{byte(key)}
		}
		if key != ' ' {
			records = append(records, r)
		}
	}
	return records
}

func TestARestartRepeatsTheUnfinishedAndTheLaterRecordsOfTheirKeys(t *testing.T) {
	log, first := logOf("xbab-a- ba"), newOwner()
	first.deliver(log...)
	first.finish(0, 3, 5, 6, 8, 9)
	first.finish(1)
	require.EqualValues(t, 2, first.commitOffset().Offset)
	require.Equal(t, []int64{2, 4, 5, 9}, first.successor(defaultMetadataLimit).deliver(log[2:]...))
}

func TestASecondRestartStillRepeatsAKeyWhoseOldRecordHasLandedAgain(t *testing.T) {
	log, first := logOf("abba"), newOwner()
	first.deliver(log...)
	first.finish(1, 2, 3)

	second := first.successor(defaultMetadataLimit)
	second.finish(second.deliver(log[:2]...)...)
	third := second.successor(defaultMetadataLimit)
	require.Equal(t, []int64{0, 3}, third.deliver(log...))
	third.finish(0, 3)
	require.EqualValues(t, 4, third.commitOffset().Offset)
	require.Nil(t, third.repeatedKeys)
}

func TestNothingIsSkippedAfterAnUnfinishedRecordThatIsGone(t *testing.T) {
	for compacted, want := range map[string][]int64{
		" bbcbac": {1, 2, 3, 4, 5, 6},
		"abb bac": {0, 4, 5, 6},
		"ab  bac": {0, 4, 5, 6},
		"a  cbac": {0, 3, 5, 6}, // Only finished ones are gone.
	} {
		first := newOwner()
		first.deliver(logOf("abbcbac")...)
		first.finish(1, 2, 4, 5, 6)
		require.Equal(t, want, first.successor(defaultMetadataLimit).deliver(logOf(compacted)...), compacted)
	}
}

func TestRecordsThatANewLeaderWroteOverFinishedOffsetsAreNotSkipped(t *testing.T) {
	log, first := logOf("abcd"), newOwner()
	first.deliver(log...)
	first.finish(1, 2, 3)
	log[2].LeaderEpoch, log[3].LeaderEpoch = 1, 1
	require.Equal(t, []int64{0, 2, 3}, first.successor(defaultMetadataLimit).deliver(log...))
}

func TestACommitDuringARestartKeepsTheLeaderEpochOfWhatItHasNotRead(t *testing.T) {
	log, first := logOf("-bcd"), newOwner()
	log[2].LeaderEpoch, log[3].LeaderEpoch = 1, 1
	first.deliver(log...)
	first.finish(1, 2, 3)
	second := first.successor(defaultMetadataLimit)
	second.deliver(log[0])
	require.Equal(t, []int64{0}, second.successor(defaultMetadataLimit).deliver(log...))
}

func TestAfterTheLogIsCutBackItsOldRecordsCountForNothing(t *testing.T) {
	o := newOwner()
	o.deliver(logOf("abcde")...)
	o.finish(0, 2, 4)
	lost := o.inFlight[3]

	rewritten := logOf("abXYZ")
	o.deliver(rewritten[2])
	require.EqualValues(t, 1, o.commitOffset().Offset)
	o.finish(1, 2)
	require.EqualValues(t, 3, o.commitOffset().Offset)
	o.deliver(rewritten[3:]...)
	o.release(lost)
	require.Equal(t, []int64{3, 4}, o.successor(defaultMetadataLimit).deliver(rewritten[3:]...))
}

func TestAfterARewindTheLaterRecordsOfAKeyStillComeAgain(t *testing.T) {
	log, first := logOf("xaabba"), newOwner()
	first.deliver(log...)
	first.finish(2, 3, 4, 5)
	second := first.successor(defaultMetadataLimit)
	second.deliver(log[:4]...)
	second.rewind(second.inFlight[1])
	require.Equal(t, second.inFlight[0], second.last)
	require.Subset(t, second.deliver(log[1:]...), []int64{1, 2, 5})
	require.Zero(t, second.commitOffset().Offset)
	second.finish(slices.Collect(maps.Keys(second.inFlight))...)
	require.Nil(t, second.first)
}

func TestACommitAfterARewindPassesNoRecordThatWasDropped(t *testing.T) {
	log, o := logOf("abcd"), newOwner()
	log[2].LeaderEpoch, log[3].LeaderEpoch = 1, 2
	o.deliver(log...)
	o.rewind(o.inFlight[2])
	o.finish(1)
	require.Equal(t, []int64{0, 2, 3}, o.successor(defaultMetadataLimit).deliver(log...))
	o.finish(0)
	require.Equal(t, kgo.EpochOffset{Epoch: 1, Offset: 2}, o.commitOffset())
	o.finish(o.deliver(log[2:]...)...)
	require.EqualValues(t, 4, o.commitOffset().Offset)
}

func TestARewindSkipsNoLaterRecordOfAKeyThatCameAgain(t *testing.T) {
	log, first := logOf("aaba"), newOwner()
	first.deliver(log...)
	first.finish(1, 2, 3)
	second := first.successor(defaultMetadataLimit)
	second.deliver(log[:2]...)
	second.rewind(second.inFlight[1])
	require.Subset(t, second.deliver(log[1:]...), []int64{1, 3})
	second.finish(slices.Collect(maps.Keys(second.inFlight))...)
	require.EqualValues(t, 4, second.commitOffset().Offset)
}

// The sink here keeps each key in order, and crashes at any point between commits.
func TestThroughAnyCrashesEveryRecordLandsAndEachKeyEndsWithItsNewest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		log := logOf(rapid.StringOfN(rapid.RuneFrom([]rune("abc- ")), 0, 30, -1).Draw(t, "log"))
		limit := rapid.SampledFrom([]int{0, 20, 22, 24, defaultMetadataLimit}).Draw(t, "limit")
		landed, table := map[int64]bool{}, map[string]int64{}
		current, stored, unread := newOwner(), *newOwner(), log

		land := func(offset int64) {
			key := string(current.inFlight[offset].record.Key)
			for _, earlier := range slices.Sorted(maps.Keys(current.inFlight)) {
				if earlier == offset || (key != "" && earlier < offset && string(current.inFlight[earlier].record.Key) == key) {
					landed[earlier], table[key] = true, earlier
					current.finish(earlier)
				}
			}
		}
		for _, step := range rapid.SliceOfN(rapid.IntRange(0, 10), 30, 300).Draw(t, "steps") {
			switch {
			case step < 4 && len(unread) > 0:
				current.deliver(unread[0])
				unread = unread[1:]
			case step < 7 && len(current.inFlight) > 0:
				land(rapid.SampledFrom(slices.Sorted(maps.Keys(current.inFlight))).Draw(t, "offset"))
			case step == 10 && len(current.inFlight) > 0: // The last record was only in the backlog, which is dropped.
				from := slices.Max(slices.Collect(maps.Keys(current.inFlight)))
				if current.last == current.inFlight[from] {
					current.rewind(current.last)
					delete(current.inFlight, from)
					unread = slices.DeleteFunc(slices.Clone(log), func(r *kgo.Record) bool { return r.Offset < from })
				}
			case step < 9:
				require.GreaterOrEqual(t, current.commitOffset().Offset, stored.position)
				stored = *current.successor(limit)
			default:
				current = &owner{stored.ledger, map[int64]*entry{}}
				unread = slices.DeleteFunc(slices.Clone(log), func(r *kgo.Record) bool { return r.Offset < stored.position })
			}
		}
		current.deliver(unread...)
		for _, offset := range slices.Sorted(maps.Keys(current.inFlight)) {
			land(offset)
		}

		newest := map[string]int64{}
		for _, r := range log {
			require.True(t, landed[r.Offset], "offset %d was skipped", r.Offset)
			newest[string(r.Key)] = r.Offset
		}
		delete(newest, "")
		delete(table, "")
		require.Equal(t, newest, table)
		require.Nil(t, current.first)
	})
}
