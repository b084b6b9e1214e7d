package statuspage

import (
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/inspect"
)

// How much one response shows.
const (
	itemsPerPage    = 25
	bucketsInDetail = 50
	causesInBrief   = 5
)

// view is one response. The HTML and the JSON are both made from it.
type view struct {
	Time    time.Time      `json:"time"`
	Actions bool           `json:"actions"`
	Error   string         `json:"error,omitempty"`
	Confirm *confirmation  `json:"confirm,omitempty"`
	Sources []sourceReport `json:"sources,omitzero"`

	Query query    `json:"-"`
	Names []string `json:"-"` // of all sources
}

type sourceReport struct {
	Name   string `json:"name"`
	Health string `json:"health"`
	Error  string `json:"error,omitempty"`
	counts
	Workers      int                     `json:"workers"`
	Full         bool                    `json:"full"`
	OpenBreakers int                     `json:"open_breakers"`
	BreakerError string                  `json:"breaker_error,omitempty"`
	Attempts     int64                   `json:"attempts"`
	Retries      int64                   `json:"retries"`
	Outcomes     map[hooks.Outcome]int64 `json:"outcomes,omitempty"`
	trend
	List listing `json:"list"`

	Query query `json:"-"` // for links to this source
}

// counts is a source's items by state. The five after Pending add up to it.
type counts struct {
	Pending int  `json:"pending"`
	Running int  `json:"running"`
	Ready   int  `json:"ready"`
	Waiting int  `json:"waiting"`
	Held    int  `json:"held"`
	Queued  int  `json:"queued"`
	Dead    *int `json:"dead,omitempty"` // nil for a source that keeps no dead letters
}

// listing is the items that match the query.
type listing struct {
	Time     time.Time `json:"time"`
	Complete bool      `json:"complete"`
	Error    string    `json:"error,omitempty"`
	Scanned  int       `json:"scanned"`
	Matched  int       `json:"matched"`

	Causes     []bucketReport `json:"causes"`
	MoreCauses bool           `json:"more_causes,omitempty"`
	Groups     []bucketReport `json:"groups,omitzero"`
	MoreGroups bool           `json:"more_groups,omitempty"`
	Items      []itemReport   `json:"items,omitzero"`
	Page       int            `json:"page,omitempty"`
	Pages      int            `json:"pages,omitempty"`
}

type bucketReport struct {
	Group     string    `json:"group,omitempty"`
	Reason    string    `json:"reason"`
	Count     int       `json:"count"`
	Since     time.Time `json:"since,omitzero"`
	Due       time.Time `json:"due,omitzero"`
	Error     string    `json:"error,omitempty"`
	ErrorKind errorKind `json:"error_kind,omitempty"`
	Varied    bool      `json:"errors_vary,omitempty"`
}

type itemReport struct {
	ID       uint64    `json:"id,omitempty"`
	Key      string    `json:"key,omitempty"`
	Group    string    `json:"group,omitempty"`
	Reason   string    `json:"reason"`
	Attempts int       `json:"attempts"`
	Since    time.Time `json:"since,omitzero"`
	Due      time.Time `json:"due,omitzero"`
	Error    string    `json:"error,omitempty"`
	Content  string    `json:"content,omitempty"`
}

// report describes a source. Only a detailed report has groups and items.
func (p *Page) report(e *entry, q query, found *summary, detailed bool) sourceReport {
	f, err := e.source.figures()
	recent := e.history.trendAt(f.Stats)
	q.Source = e.name
	r := sourceReport{
		Name: e.name, Health: healthOf(f, recent, err), Error: shownText(err), Query: q,
		counts: counts{
			Pending: f.Pending, Running: f.Running, Ready: f.Runnable, Waiting: f.Waiting,
			Held: f.Ready - f.Runnable, Queued: max(f.Pending-f.Running-f.Ready-f.Waiting, 0),
		},
		Workers: f.Workers, Full: f.Full, OpenBreakers: f.OpenBreakers, BreakerError: shownText(f.BreakerErr),
		Attempts: f.Attempts, Retries: f.Retries, Outcomes: f.Outcomes, trend: recent,
		List: listing{Time: found.began, Complete: found.complete, Error: shownText(found.err), Scanned: found.scanned, Matched: found.matched},
	}
	if e.source.keepsDeadLetters() {
		r.Dead = &f.Dead
	}
	l := &r.List
	if !detailed {
		l.Causes, l.MoreCauses = reportBuckets(found.causes, causesInBrief)
		return r
	}
	l.Causes, l.MoreCauses = reportBuckets(found.causes, bucketsInDetail)
	l.Groups, l.MoreGroups = reportBuckets(found.groups, bucketsInDetail)
	l.MoreGroups = l.MoreGroups || found.moreGroups

	l.Pages = max((len(found.oldest)+itemsPerPage-1)/itemsPerPage, 1)
	l.Page = min(q.Page+1, l.Pages)
	l.Items = []itemReport{}
	for i := (l.Page - 1) * itemsPerPage; i < min(l.Page*itemsPerPage, len(found.oldest)); i++ {
		l.Items = append(l.Items, p.reportItem(&found.oldest[i]))
	}
	return r
}

// healthOf names the worst thing that is true of a source.
func healthOf(f inspect.Figures, t trend, err error) string {
	switch {
	case err != nil:
		return "stopped"
	case f.Workers == 0:
		return "not_running"
	case f.OpenBreakers > 0:
		return "breaker_open"
	case !t.heldSince.IsZero() && time.Since(t.heldSince) >= sampleEvery: // A batch that lingers is held too, but briefly.
		return "held"
	case f.Waiting > 0:
		return "retrying"
	case f.Pending > 0:
		return "working"
	}
	return "idle"
}

func reportBuckets(buckets []bucket, most int) (reports []bucketReport, more bool) {
	reports = []bucketReport{}
	for _, b := range buckets[:min(len(buckets), most)] {
		reports = append(reports, bucketReport{
			Group: b.group, Reason: b.reason, Count: b.count, Since: b.since, Due: b.due,
			Error: shownText(b.example), ErrorKind: b.kind, Varied: b.varied,
		})
	}
	return reports, len(buckets) > most
}

func (p *Page) reportItem(item *inspect.Item) itemReport {
	r := itemReport{
		ID: item.ID, Key: item.Key, Group: item.Group, Reason: reasonOf(item), Attempts: item.Progress.Attempts,
		Since: sinceOf(item), Due: dueOf(item), Error: shownText(item.Err),
	}
	if p.config.Describe != nil && item.Input != nil {
		r.Content = clip(guarded(func() string { return p.config.Describe(item.Input) }), maxContentBytes)
	}
	return r
}
