package main

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/retrypipe/retrypipe/pipeline"
)

// deadLetters takes the failures of a pipeline. In some rounds it writes them to a
// file, and checks that Replay brings them back.
type deadLetters struct {
	round   *round
	file    bytes.Buffer
	write   func(context.Context, pipeline.Failure) error // nil unless there is a file
	written map[string][]int                              // by step
}

func newDeadLetters(r *round) *deadLetters {
	d := &deadLetters{round: r, written: map[string][]int{}}
	if r.oneIn(3) && len(r.seen) <= smallRound { // JSON would take most of a large round's time.
		d.write = pipeline.WriteFailures(&d.file)
	}
	return d
}

func (d *deadLetters) add(ctx context.Context, f pipeline.Failure) error {
	r, item := d.round, f.Item.(int)
	if (r.source != nil) != slices.Contains(f.Origins, f.Item) {
		r.fault("the origins of item %d are %v", item, f.Origins)
	}
	r.dead++
	r.seen[item].Add(1)
	if d.write == nil {
		return nil
	}
	d.written[f.Stage] = append(d.written[f.Stage], item)
	return d.write(ctx, f)
}

func (d *deadLetters) addAll(ctx context.Context, failures []pipeline.Failure) (err error) {
	for _, f := range failures {
		err = cmp.Or(err, d.add(ctx, f))
	}
	return err
}

func (d *deadLetters) audit() {
	for step, want := range d.written {
		got, err := pipeline.Replay[int](bytes.NewReader(d.file.Bytes()), step).Collect(context.Background())
		if err != nil || !slices.Equal(got, want) {
			d.round.fault("the replay of %s differs: %d items for %d, and the error %v", step, len(got), len(want), err)
		}
	}
}
