package pipeline_test

import (
	"context"
	"encoding/binary"
	"flag"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
)

var backfillLines = flag.Int("backfill", 30_000, "the lines of the backfill that is killed")

// loadNumbers appends the number of each line of input to a file, in about four seconds or more.
func loadNumbers(t *testing.T, input string) {
	out, err := os.OpenFile(input+".out", os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(t, err)
	defer out.Close()
	load := stage.RetryBatch(func(_ context.Context, batch []line) (_ []struct{}, err error) {
		var data []byte
		for _, l := range batch {
			data = binary.LittleEndian.AppendUint32(data, uint32(l.Number))
		}
		time.Sleep(16 * time.Second * time.Duration(len(batch)) / time.Duration(*backfillLines))
		_, err = out.Write(data)
		return nil, err
	}, stage.Batching[line]{Size: 500}, stage.Config[line]{Workers: 4})
	require.NoError(t, pipeline.Then(pipeline.ReadFile(input, input+".done"), load).Drain(t.Context()))
}

func TestABackfillSurvivesKills(t *testing.T) {
	const variable = "PIPELINE_TEST_BACKFILL"
	if input := os.Getenv(variable); input != "" {
		loadNumbers(t, input)
		return
	}
	n := *backfillLines
	b := newBackfill(t, numbered(n))
	b.write(b.input+".out", "")
	for _, killAt := range []int{n / 3, n, -1} {
		job := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-backfill="+flag.Lookup("backfill").Value.String())
		job.Env = append(os.Environ(), variable+"="+b.input)
		require.NoError(t, job.Start())
		if killAt > 0 {
			require.Eventually(t, func() bool {
				info, err := os.Stat(b.input + ".out")
				return err == nil && int(info.Size()) >= 4*killAt*9/10
			}, 2*time.Minute, 5*time.Millisecond)
			require.NoError(t, job.Process.Kill())
		}
		require.Equal(t, killAt > 0, job.Wait() != nil)
	}
	loaded, times := []byte(b.read(b.input+".out")), make([]int, n+1)
	for i := 0; i < len(loaded); i += 4 {
		times[binary.LittleEndian.Uint32(loaded[i:])]++
	}
	require.NotContains(t, times[1:], 0)
	require.Less(t, len(loaded)/4, 2*n, "the later runs did not start over")
	t.Logf("%d lines, %d loaded again", n, len(loaded)/4-n)
}

func TestMemoryOfReadFileDoesNotGrowWithTheFile(t *testing.T) {
	b := newBackfill(t, gzipped(numbered(50_000)))
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	var early, late int64
	require.NoError(t, b.lines().ForEach(t.Context(), func(_ context.Context, l line) error {
		switch l.Number {
		case 5000:
			early = heap()
		case 50_000:
			late = heap()
		}
		return nil
	}))
	require.Less(t, late-early, int64(100<<10))
}
