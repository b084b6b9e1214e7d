package main

import (
	"errors"
	"fmt"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

// The places of an item. It goes from outside to inside, and from there once to one of the others.
const (
	outside int32 = iota
	inside
	delivered
	dead
	unfinished
	skipped // superseded, withdrawn, or dropped when its own context or lease ended
)

// tally counts items by place.
type tally [skipped + 1]int

func (t tally) taken() int { return t[delivered] + t[dead] + t[unfinished] + t[skipped] }

func (t tally) String() string {
	return fmt.Sprintf("taken:%d delivered:%d dead:%d unfinished:%d skipped:%d", t.taken(), t[delivered], t[dead], t[unfinished], t[skipped])
}

func (r *round) move(item int, from, to int32) {
	if was := r.places[item].Swap(to); was != from {
		r.fault("item %d went to place %d from place %d, not from %d", item, to, was, from)
	}
}

// take returns the items from first up to end, which it moves inside.
func (r *round) take(first, end int) (items []int) {
	for item := first; item < min(end, len(r.places)); item++ {
		r.move(item, outside, inside)
		items = append(items, item)
	}
	return items
}

// count checks that result is a whole answer for item, and moves that out.
func (r *round) count(item int, result stage.Result[int, int]) {
	place := skipped
	switch succeeded := result.Outcome == hooks.Succeeded; {
	case result.Input != item, result.Outcome == hooks.Pending, succeeded != (result.Err == nil), succeeded && result.Value != item:
		r.fault("the result for item %d is %+v", item, result)
	case succeeded:
		place = delivered
	case result.Outcome.Failed():
		place = dead
	case result.Outcome == hooks.Canceled && !errors.Is(result.Err, stage.ErrWithdrawn):
		place = unfinished
	}
	r.move(item, inside, place)
}

func (r *round) tally() (t tally) {
	for item := range r.places {
		t[r.places[item].Load()]++
	}
	return t
}

// outcomes counts the items that the round's stages have ended with an outcome.
func (r *round) outcomes(outcome hooks.Outcome) int {
	var sum stage.Stats
	for _, s := range r.steps {
		sum.AddTotals(s.stage.Stats())
	}
	return int(sum.Outcomes[outcome])
}

func (r *round) checkEmpty() {
	left := r.tally()[inside]
	for _, s := range r.steps {
		left += s.stage.Stats().Pending
	}
	if left != 0 {
		r.fault("%d items did not come out", left)
	}
}
