package statuspage

import (
	"cmp"
	"slices"
	"time"

	"github.com/retrypipe/retrypipe/internal/inspect"
	"github.com/retrypipe/retrypipe/stage"
)

// These limits keep the memory of a scan the same for any number of items.
const (
	maxCauses = 1000
	maxGroups = 20_000
	maxOldest = 500
)

// tally sums up the items that a scan matches.
type tally struct {
	scanned, matched int
	newest           time.Time // the latest result of sinceOf

	causes map[causeKey]*bucket
	groups map[string]*bucket
	// moreGroups reports that groups past maxGroups were left out.
	moreGroups bool

	// oldest is cut back to maxOldest whenever it has twice as many. From then on an
	// item must be older than cutoff to enter.
	oldest []inspect.Item
	cutoff *time.Time
}

// causeKey is why items are stuck. Its kind is zero for all errors past maxCauses.
type causeKey struct {
	reason string
	kind   errorKind
}

// bucket sums up the items of one cause or group.
type bucket struct {
	causeKey
	group   string
	count   int
	since   time.Time // the earliest
	due     time.Time // the earliest
	example error     // the first error seen
	raw     string    // its text
	varied  bool      // other items have other texts
}

func newTally() *tally {
	return &tally{causes: map[causeKey]*bucket{}, groups: map[string]*bucket{}}
}

func (t *tally) add(item *inspect.Item, facts *errorFacts) {
	t.matched++
	since := sinceOf(item)
	if since.After(t.newest) {
		t.newest = since
	}
	t.addToCause(item, facts)
	t.addToGroup(item, facts)
	if t.cutoff != nil && compareAge(since, *t.cutoff) >= 0 {
		return
	}
	t.oldest = append(t.oldest, *item)
	if len(t.oldest) == 2*maxOldest {
		t.trimOldest()
		t.cutoff = new(sinceOf(&t.oldest[maxOldest-1]))
	}
}

func (t *tally) trimOldest() {
	slices.SortStableFunc(t.oldest, func(a, b inspect.Item) int { return compareAge(sinceOf(&a), sinceOf(&b)) })
	t.oldest = t.oldest[:min(len(t.oldest), maxOldest)]
}

func (t *tally) addToCause(item *inspect.Item, facts *errorFacts) {
	key := causeKey{reasonOf(item), facts.kind}
	b := t.causes[key]
	if b == nil && len(t.causes) >= maxCauses && key.kind != noError {
		key.kind = 0
		b = t.causes[key]
	}
	if b == nil {
		b = &bucket{causeKey: key}
		t.causes[key] = b
	}
	b.add(item, facts)
}

// addToGroup counts every item of a group, and gives the group a reason if the item is
// held with it or has failed. Healthy groups get at most half of the room, so that they
// cannot crowd out the others.
func (t *tally) addToGroup(item *inspect.Item, facts *errorFacts) {
	if item.Group == "" {
		return
	}
	held := item.Hold == stage.HeldByBreaker || item.Hold == stage.HeldByHint || item.Hold == stage.HeldByGroup
	troubled := held || item.Err != nil
	b := t.groups[item.Group]
	if b == nil {
		if len(t.groups) >= maxGroups || (!troubled && len(t.groups) >= maxGroups/2) {
			t.moreGroups = t.moreGroups || troubled
			return
		}
		b = &bucket{group: item.Group}
		t.groups[item.Group] = b
	}
	if held || (troubled && b.reason == "") {
		b.reason = reasonOf(item)
	}
	b.add(item, facts)
}

func (b *bucket) add(item *inspect.Item, facts *errorFacts) {
	b.count++
	if since := sinceOf(item); compareAge(since, b.since) < 0 {
		b.since = since
	}
	if due := dueOf(item); compareAge(due, b.due) < 0 {
		b.due = due
	}
	switch {
	case item.Err == nil:
	case b.example == nil:
		b.example, b.raw = item.Err, facts.raw
	case !b.varied:
		b.varied = facts.raw != b.raw
	}
}

// dueOf returns when the wait of an item ends, or zero if it does not wait.
func dueOf(item *inspect.Item) time.Time {
	if item.State != stage.Waiting {
		return time.Time{}
	}
	return item.Progress.Due
}

// compareAge orders times from the earliest, with the zero time last.
func compareAge(a, b time.Time) int {
	if a.IsZero() || b.IsZero() {
		return b.Compare(a)
	}
	return a.Compare(b)
}

// summary is a tally at one moment. It never changes, so viewers can share it.
type summary struct {
	began    time.Time
	complete bool
	err      error

	scanned, matched int
	newest           time.Time
	causes, groups   []bucket
	moreGroups       bool
	oldest           []inspect.Item
}

func (t *tally) summarize() *summary {
	t.trimOldest()
	return &summary{
		scanned: t.scanned, matched: t.matched, newest: t.newest, moreGroups: t.moreGroups,
		causes: oldestFirst(t.causes), groups: oldestFirst(t.groups), oldest: slices.Clone(t.oldest),
	}
}

// oldestFirst sorts buckets, and leaves out the groups that are healthy.
func oldestFirst[K comparable](buckets map[K]*bucket) []bucket {
	var sorted []bucket
	for _, b := range buckets {
		if b.reason != "" {
			sorted = append(sorted, *b)
		}
	}
	// Items in their first seconds come and go. Their age is ignored, or the rows below would jump.
	now := time.Now()
	settled := func(since time.Time) time.Time {
		if now.Sub(since).Abs() < sampleEvery {
			return time.Time{}
		}
		return since
	}
	slices.SortFunc(sorted, func(a, b bucket) int {
		return cmp.Or(compareAge(settled(a.since), settled(b.since)), b.count-a.count,
			cmp.Compare(a.group, b.group), cmp.Compare(a.reason, b.reason), cmp.Compare(a.kind, b.kind))
	})
	return sorted
}
