package natsretry_test

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/natsretry"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func keyOfRow(row string) string { return strings.TrimRight(row, "0123456789") }

// runPipeline makes two rows of each message, such as "lefta1" and "righta1", looks
// each up in a flaky service, and prints them in batches. Some rows are always refused.
func (c role) runPipeline() {
	js, err := connect(c.URL)
	if err != nil {
		log.Fatal(err)
	}
	settings := stage.Config[string]{Workers: 8, Key: keyOfRow, Policy: every(5 * time.Millisecond)}
	lookUp := stage.Retry(func(_ context.Context, row string) (string, error) {
		if rand.N(20) == 0 {
			return "", errDown
		}
		return row, nil
	}, settings)
	save := stage.RetryBatch(func(_ context.Context, rows []string) ([]struct{}, error) {
		if slices.Contains(rows, "lefta50") || slices.Contains(rows, "rightb150") {
			return nil, strategy.Permanent(errDown)
		}
		time.Sleep(20 * time.Millisecond)
		_, err := fmt.Println(strings.Join(rows, "\n"))
		return nil, err
	}, stage.Batching[string]{Size: 20, Linger: 5 * time.Millisecond, SameKey: true, Isolate: true}, settings)

	from := source(c.Keyed)
	from.AckWait, from.MaxPending = c.AckWait, 200
	rows := pipeline.FlatMap(natsretry.Consume(js, from), func(m jetstream.Msg) []string {
		return []string{"left" + string(m.Data()), "right" + string(m.Data())}
	})
	saved := pipeline.Then(pipeline.Then(rows, lookUp), save)
	log.Fatal(saved.DeadLetters(natsretry.DeadLetters(js, "dead")).Drain(context.Background()))
}

func TestAPipelineWithABatchStageSurvivesKills(t *testing.T) {
	const kills, each = 3, 200
	inBothModes(t, func(t *testing.T, r *rig, from natsretry.SourceConfig) {
		landed, out := sharedLog(t)
		all := interleaved(each, "a", "b", "c", "d")
		r.publish(all...)
		worker := role{URL: r.url, Pipeline: true, Keyed: from.Exclusive, AckWait: time.Second}
		for i := range kills {
			kill, _ := spawn(t, worker, out)
			r.eventually("the work goes on", func() bool { return len(landed.distinct()) > (i+1)*len(all)/2 })
			kill()
		}
		spawn(t, worker, out)
		require.Greater(t, r.drained().Delivered.Consumer, uint64(len(all)), "the kills cut nothing off")
		_, err := fmt.Fprintln(out, "end")
		require.NoError(t, err)
		r.eventually("the log is read", func() bool { return slices.Contains(landed.all(), "end") })

		require.Len(t, landed.distinct(), 2*len(all)-2+1)
		var dead []string
		for _, m := range r.dead() {
			dead = append(dead, string(m.Data))
		}
		require.ElementsMatch(t, []string{"a50", "b150"}, dead)
		if from.Exclusive { // A repeat goes back, but then never skips a row.
			last := map[string]int{}
			for _, row := range landed.all() {
				key, n := splitRow(row)
				refusedBefore := row == "lefta51" || row == "rightb151"
				require.True(t, n <= last[key]+1 || refusedBefore, "%s landed after %s%d", row, key, last[key])
				last[key] = n
			}
			for key, n := range last {
				require.True(t, n == each || key == "end", "%s%d landed last", key, n)
			}
		}
	})
}
