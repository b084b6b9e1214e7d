package statuspage

import (
	"cmp"
	"maps"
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

// summary is what a scan has found at one moment. It never changes, so viewers can share it.
type summary struct {
	listing                // with all causes and groups, and no items yet
	reasons map[string]int // of all the scanned items, also those that do not match
	newest  time.Time      // the latest result of sinceOf
	oldest  []inspect.Item
}

// tally builds a summary.
type tally struct {
	summary
	byCause map[cause]*bucket
	byGroup map[string]*bucket
	trimmed bool // oldest begins with maxOldest sorted items, and only an older one can enter
	// The latest items in a row with one reason are not in reasons yet. That spares each a map access (BenchmarkMillionItems/group).
	runReason string
	runLength int
}

// cause is why items are stuck. Its ErrorKind is zero for a group, and for all errors past maxCauses.
type cause struct {
	Reason    string    `json:"reason"`
	ErrorKind errorKind `json:"error_kind,omitempty"`
}

// bucket sums up the items of one cause or group.
type bucket struct {
	Group string `json:"group,omitempty"`
	cause
	Count  int       `json:"count"`
	Since  time.Time `json:"since,omitzero"`  // the earliest
	Due    time.Time `json:"due,omitzero"`    // the earliest
	Error  string    `json:"error,omitempty"` // set by firstBuckets
	Varied bool      `json:"errors_vary,omitempty"`

	latest error
	failed time.Time // when that error came
	raw    string    // its text
}

func newTally() *tally {
	t := &tally{byCause: map[cause]*bucket{}, byGroup: map[string]*bucket{}}
	t.Time, t.reasons = time.Now(), map[string]int{}
	return t
}

// add counts an item that m has just been asked about.
func (t *tally) add(item *inspect.Item, matched bool, m *matcher) {
	reason := reasonOf(item)
	if reason != t.runReason {
		t.startRun(reason)
	}
	t.runLength++
	t.Scanned++
	if !matched {
		return
	}
	t.Matched++
	since := sinceOf(item)
	t.newest = later(t.newest, since)
	if isHinted(item) {
		t.Hinted++
		t.HintEnd = later(t.HintEnd, item.Progress.NotBefore)
	}
	t.causeOf(cause{reason, m.kind}).add(item, m.raw)
	t.addToGroup(item, reason, m.raw)
	if !t.trimmed || compareAge(since, sinceOf(&t.oldest[maxOldest-1])) < 0 {
		t.oldest = append(t.oldest, *item)
	}
	if len(t.oldest) == 2*maxOldest {
		t.trimOldest()
	}
}

func (t *tally) startRun(reason string) {
	if t.runLength > 0 {
		t.reasons[t.runReason] += t.runLength
	}
	t.runReason, t.runLength = reason, 0
}

func (t *tally) trimOldest() {
	slices.SortStableFunc(t.oldest, func(a, b inspect.Item) int { return compareAge(sinceOf(&a), sinceOf(&b)) })
	t.oldest, t.trimmed = t.oldest[:min(len(t.oldest), maxOldest)], len(t.oldest) >= maxOldest
}

func (t *tally) causeOf(key cause) *bucket {
	b := t.byCause[key]
	if b == nil && len(t.byCause) >= maxCauses && key.ErrorKind != noError && key.ErrorKind != 0 {
		return t.causeOf(cause{Reason: key.Reason})
	}
	if b == nil {
		b = &bucket{cause: key}
		t.byCause[key] = b
	}
	return b
}

// addToGroup counts every item of a group, and gives the group a reason if the item is
// held with it or has failed. Healthy groups get at most half of the room, so that they
// cannot crowd out the others.
func (t *tally) addToGroup(item *inspect.Item, reason, raw string) {
	if item.Group == "" {
		return
	}
	held := item.Hold == stage.HeldByBreaker || item.Hold == stage.HeldByHint || item.Hold == stage.HeldByGroup
	troubled := held || item.Err != nil
	b := t.byGroup[item.Group]
	if b == nil {
		if len(t.byGroup) >= maxGroups || (!troubled && len(t.byGroup) >= maxGroups/2) {
			t.MoreGroups = t.MoreGroups || troubled
			return
		}
		b = &bucket{Group: item.Group}
		t.byGroup[item.Group] = b
	}
	if !troubled {
		b.Count++
		return
	}
	if held || b.Reason == "" {
		b.Reason = reason
	}
	b.add(item, raw)
}

func (b *bucket) add(item *inspect.Item, raw string) {
	b.Count++
	b.Due = earliest(b.Due, dueOf(item))
	if item.Err != nil || b.Group == "" { // A polled item may be far older than its group's trouble.
		b.Since = earliest(b.Since, sinceOf(item))
	}
	if item.Err == nil {
		return
	}
	b.Varied = b.Varied || (b.latest != nil && raw != b.raw)
	failed := sinceOf(item) // An earlier time has to do where that of the failure is not known.
	if p := &item.Progress; !p.Due.IsZero() {
		failed = p.Due.Add(-p.Previous)
	}
	if b.latest == nil || failed.After(b.failed) {
		b.latest, b.failed, b.raw = item.Err, failed, raw
	}
}

// dueOf returns when the wait of an item ends, or zero if that is not known.
func dueOf(item *inspect.Item) time.Time {
	if item.State != stage.Waiting && item.Hold != stage.HeldByHint {
		return time.Time{}
	}
	return later(item.Progress.Due, item.Progress.NotBefore)
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func earliest(a, b time.Time) time.Time {
	if compareAge(b, a) < 0 {
		return b
	}
	return a
}

// compareAge orders times from the earliest, with the zero time last.
func compareAge(a, b time.Time) int {
	if a.IsZero() || b.IsZero() {
		return b.Compare(a)
	}
	return a.Compare(b)
}

func (t *tally) summarize() *summary {
	t.trimOldest()
	t.startRun("")
	s := t.summary
	s.reasons, s.oldest = maps.Clone(t.reasons), slices.Clone(t.oldest)
	s.Causes, s.Groups = oldestFirst(t.byCause), oldestFirst(t.byGroup)
	return &s
}

// oldestFirst sorts buckets, and leaves out the groups that are healthy.
func oldestFirst[K comparable](buckets map[K]*bucket) (sorted []bucket) {
	for _, b := range buckets {
		if b.Reason != "" {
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
		return cmp.Or(compareAge(settled(a.Since), settled(b.Since)), b.Count-a.Count,
			cmp.Compare(a.Group, b.Group), cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.ErrorKind, b.ErrorKind))
	})
	return sorted
}
