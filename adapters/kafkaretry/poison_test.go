package kafkaretry_test

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/retrypipe/retrypipe/adapters/kafkaretry"
	"github.com/retrypipe/retrypipe/pipeline"
)

// A crashLoop restarts a member each time that it dies. To the brokers, a death is a link that is cut for good.
type crashLoop struct {
	*rig
	call     func(ctx context.Context, record *kgo.Record, die func()) error
	lifetime time.Duration // if set, the first 30 members die this long after their start

	mu       sync.Mutex
	deaths   int
	landed   map[string]bool
	failures []pipeline.Failure
}

// run returns the number of deaths before a member got so far that done was true.
func (c *crashLoop) run(done func() bool) (deaths int) {
	c.landed = map[string]bool{}
	for ; ; deaths++ {
		require.Less(c, deaths, 50)
		network := &link{dial: c.dial}
		life, kill := context.WithCancel(c.Context())
		die := func() { network.setCut(true); kill() }
		if c.lifetime > 0 && deaths < 30 {
			time.AfterFunc(c.lifetime, die)
		}
		p := c.plan(func(ctx context.Context, record *kgo.Record) error { return c.call(ctx, record, die) }, network.option(), kgo.InstanceID("a"))
		note := func(write func()) error {
			c.mu.Lock()
			defer c.mu.Unlock()
			if life.Err() == nil {
				write()
			}
			return life.Err()
		}
		p.sink = func(_ context.Context, record *kgo.Record) error {
			return note(func() { c.landed[string(record.Value)] = true })
		}
		p.dead = func(_ context.Context, f pipeline.Failure) error {
			return note(func() { c.failures = append(c.failures, f) })
		}
		s := c.start(p)
		for started := time.Now(); life.Err() == nil; time.Sleep(time.Second) {
			require.Less(c, time.Since(started), time.Hour)
			if done() {
				s.stop()
				return deaths
			}
		}
		s.cancel()
		<-s.ended
		c.deaths++
	}
}

func (c *crashLoop) hasLanded(n int) func() bool {
	return func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return len(c.landed)+len(c.failures) >= n
	}
}

func (c *crashLoop) letters() (values []string) {
	for _, f := range c.failures {
		require.ErrorIs(c, f.Err, kafkaretry.ErrPoison)
		values = append(values, string(f.Origins[0].(*kgo.Record).Value))
	}
	return values
}

func TestARecordThatKillsTheProcessBecomesALetterAndItsNeighboursDoNot(t *testing.T) {
	for name, c := range map[string]struct {
		poison, stuck []string
		killsAfter    time.Duration
	}{
		"the first":                  {poison: []string{"a0"}},
		"one far in":                 {poison: []string{"a253"}},
		"the last":                   {poison: []string{"b299"}},
		"one in each partition":      {poison: []string{"a6", "b2"}},
		"two in a row":               {poison: []string{"a6", "a7"}},
		"behind records that wait":   {poison: []string{"a100"}, stuck: []string{"a0", "a99", "b0"}},
		"one that takes 20s to kill": {poison: []string{"a5"}, killsAfter: 20 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, setup{partitions: 3, virtual: true, patient: true}, func(r *rig) {
				r.produce(0, numbered("a%d", 300)...)
				r.produce(1, numbered("b%d", 300)...)
				loop := &crashLoop{rig: r, call: func(_ context.Context, record *kgo.Record, die func()) error {
					if slices.Contains(c.poison, string(record.Value)) {
						time.Sleep(c.killsAfter)
						die()
					}
					return failing(c.stuck...)(r.Context(), record)
				}}
				deaths := loop.run(loop.hasLanded(600 - len(c.stuck)))
				require.LessOrEqual(r, deaths, 11*len(c.poison)+9, "each crash halves the 300 records")
				require.ElementsMatch(r, c.poison, slices.Compact(loop.letters()))
				require.Len(r, loop.landed, 600-len(c.poison)-len(c.stuck))
				if len(c.stuck) == 0 {
					offset, metadata := r.committed(0)
					require.EqualValues(r, 300, offset)
					require.Empty(r, metadata)
				}
			})
		})
	}
}

func TestARecordThatWaitsThroughManyStopsIsNoPoison(t *testing.T) {
	withRig(t, setup{virtual: true, patient: true}, func(r *rig) {
		r.produce(0, "1")
		for range 15 {
			s := r.start(r.plan(failAll))
			s.awaitCalls(1)
			s.stop()
		}
		_, metadata := r.committed(0)
		require.Empty(r, metadata)
	})
}

func TestARecordThatWaitsWhileTheProcessIsKilledForOtherReasonsIsNoPoison(t *testing.T) {
	withRig(t, setup{virtual: true, patient: true}, func(r *rig) {
		r.produce(0, "1")
		calls := 0
		loop := &crashLoop{rig: r, call: func(_ context.Context, _ *kgo.Record, die func()) error {
			if calls++; calls > 15 {
				return nil
			}
			time.AfterFunc(time.Minute, die)
			return errDown
		}}
		require.Equal(r, 15, loop.run(loop.hasLanded(1)))
		require.Empty(r, loop.letters())
	})
}

func TestAProcessThatAlwaysDiesSoonAfterItsStartMakesNoLetter(t *testing.T) {
	for _, lifetime := range []time.Duration{8 * time.Second, 45 * time.Second, 80 * time.Second, 200 * time.Second} {
		t.Run(lifetime.String(), func(t *testing.T) {
			withRig(t, setup{partitions: 2, virtual: true, patient: true}, func(r *rig) {
				r.produce(0, numbered("a%d", 40)...)
				r.produce(1, "b0")
				loop := &crashLoop{rig: r, lifetime: lifetime}
				loop.call = func(context.Context, *kgo.Record, func()) error {
					if loop.deaths < 30 {
						return errDown
					}
					return nil
				}
				loop.run(loop.hasLanded(41))
				require.Empty(r, loop.letters())
			})
		})
	}
}

// leaveCrashNote commits for partition 0 what a member leaves when it dies.
func (r *rig) leaveCrashNote(offset int64, note string) {
	checksum := crc32.ChecksumIEEE(fmt.Appendf(nil, "%s\x00%s\x000\x00%d\x00%s", r.group, r.topic, offset, note))
	r.commitByHand(offset, fmt.Sprintf("retrypipe2:%s,%08x;", note, checksum))
}

func TestASuspectRunsWithNoRecordOfAnotherPartition(t *testing.T) {
	withRig(t, setup{partitions: 2, virtual: true}, func(r *rig) {
		r.leaveCrashNote(0, "10,0,false")
		r.produce(1, numbered("%d", 100)...)
		var running atomic.Int32
		p := r.plan(func(_ context.Context, record *kgo.Record) error {
			others := running.Add(1) - 1
			time.Sleep(time.Second)
			if others = max(others, running.Add(-1)); record.Partition == 0 && others > 0 {
				r.Error("the suspect has company")
			}
			return nil
		})
		p.MaxRecords = 2
		s := r.start(p)
		s.awaitResults(2)
		r.produce(0, "suspect")
		r.await("the suspect", func() bool { return r.offset(0) == 1 })
		require.Less(r, len(s.results()), 10)
		r.awaitOffsets(1, 100)
	})
}

func TestARecordThatHasSurvivedItsTryDelaysNoLaterStart(t *testing.T) {
	withRig(t, setup{virtual: true, patient: true}, func(r *rig) {
		r.produce(0, "waits")
		r.leaveCrashNote(0, "10,0,false")
		s := r.start(r.plan(failAll))
		s.awaitCalls(1)
		r.idle(time.Minute)
		s.stop()
		started := time.Now()
		r.start(r.plan(failAll)).awaitCalls(1)
		require.Less(r, time.Since(started), 10*time.Second)
	})
}

func TestOnlyTheRecordThatRanAloneAtTheCrashIsPoison(t *testing.T) {
	for note, want := range map[string][]string{"11,1,true": {"2"}, "11,0,true": {"1", "2"}, "11,1,false": {"1", "2"}, "2,1,true": {"1", "2"}} {
		t.Run(note, func(t *testing.T) {
			withRig(t, setup{}, func(r *rig) {
				r.produce(0, "0", "1", "2")
				r.leaveCrashNote(1, note)
				s := r.start(r.plan(nil))
				r.awaitOffsets(3)
				require.Equal(r, want, s.calls())
				if len(want) == 1 {
					require.Contains(r, strings.Join(headerLines(r.letters(1)[0]), "\n"), kafkaretry.ErrPoison.Error())
				}
			})
		})
	}
}
