package statuspage

import (
	"time"

	"github.com/retrypipe/retrypipe/hooks"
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
	Token string   `json:"-"` // for forms
}

type sourceReport struct {
	Name    string `json:"name"`
	Health  string `json:"health"`
	Error   string `json:"error,omitempty"`
	Pending int    `json:"pending"`
	// Reasons is from the same scan as the tables, so that they agree.
	Reasons      map[string]int          `json:"reasons"`
	Other        int                     `json:"other"`          // pending, but newer than the scan, or finished and unread
	Dead         *int                    `json:"dead,omitempty"` // nil for a source that keeps no dead letters
	Stuck        []bucket                `json:"stuck,omitempty"`
	MoreStuck    int                     `json:"more_stuck,omitempty"`
	Workers      int                     `json:"workers"`
	Full         bool                    `json:"full"`
	OpenBreakers int                     `json:"open_breakers"`
	BreakerError string                  `json:"breaker_error,omitempty"`
	HeldSince    time.Time               `json:"breaker_held_since,omitzero"`
	Attempts     int64                   `json:"attempts"`
	Retries      int64                   `json:"retries"`
	GivenUp      int64                   `json:"given_up"`
	Outcomes     map[hooks.Outcome]int64 `json:"outcomes,omitempty"`
	trend
	List listing `json:"list"`

	Query                query `json:"-"` // for links to this source
	HasStats, HasActions bool  `json:"-"`
}

// listing is the items that match the query.
type listing struct {
	Time     time.Time `json:"time"`
	Complete bool      `json:"complete"`
	Error    string    `json:"error,omitempty"`
	Scanned  int       `json:"scanned"`
	Matched  int       `json:"matched"`
	// Elsewhere is how many match in the other list: the dead letters, or the pending items.
	Elsewhere int `json:"matched_in_other_list,omitempty"`
	// Hinted is how many of those that match wait as a server asked, the last until HintEnd.
	Hinted  int       `json:"hinted,omitempty"`
	HintEnd time.Time `json:"hint_end,omitzero"`

	Causes     []bucket     `json:"causes"`
	MoreCauses bool         `json:"more_causes,omitempty"`
	Groups     []bucket     `json:"groups,omitzero"`
	MoreGroups bool         `json:"more_groups,omitempty"`
	Items      []itemReport `json:"items,omitzero"`
	Page       int          `json:"page,omitempty"`
	Pages      int          `json:"pages,omitempty"`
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
	Priority int       `json:"priority,omitempty"`
	Deadline time.Time `json:"deadline,omitzero"`
	Content  string    `json:"content,omitempty"`
}

// report describes a source, from a scan of each of its lists.
func (p *Page) report(e *entry, q query, pending, dead *summary) sourceReport {
	f, err := e.source.figures()
	detailed := q.Source != ""
	if !e.source.hasStats() {
		f.Pending = pending.Scanned
	}
	q.Source = e.name
	r := sourceReport{
		Name: e.name, Error: shownText(err), Query: q, HasStats: e.source.hasStats(), HasActions: e.source.hasActions(),
		Pending: f.Pending, Reasons: pending.reasons, Other: max(f.Pending-pending.Scanned, 0), trend: e.history.trendAt(f.Stats),
		Workers: f.Workers, Full: f.Full, OpenBreakers: f.OpenBreakers, BreakerError: shownText(f.BreakerErr),
		Attempts: f.Attempts, Retries: f.Retries, GivenUp: totalsOf(f.Stats).Failures, Outcomes: f.Outcomes,
	}
	if e.source.hasDeadLetters() {
		r.Dead = &f.Dead
	}
	if f.Held > 0 {
		r.HeldSince = time.Now().Add(-f.OldestHeld)
	}
	stuck := stuckOf(pending, f.BreakerErrs)
	r.Stuck, _ = firstBuckets(stuck, stuckRows)
	r.MoreStuck, r.Health = len(stuck)-len(r.Stuck), r.health()
	listed, other, breakerErrs := pending, dead, f.BreakerErrs
	if q.Dead {
		listed, other, breakerErrs = dead, pending, nil
	}
	r.List = p.list(listed, breakerErrs, q.Page, detailed)
	r.List.Elsewhere = other.Matched
	return r
}

// list describes the items that a scan matched. Only a detailed list has groups and items.
func (p *Page) list(found *summary, breakerErrs map[string]error, page int, detailed bool) listing {
	l := found.listing
	if !detailed {
		l.Causes, l.MoreCauses = firstBuckets(l.Causes, causesInBrief)
		l.Groups, l.MoreGroups = nil, false
		return l
	}
	l.Causes, l.MoreCauses = firstBuckets(l.Causes, bucketsInDetail)
	l.Groups, l.MoreGroups = firstBuckets(withOutages(l.Groups, breakerErrs), bucketsInDetail)
	l.MoreGroups = l.MoreGroups || found.MoreGroups

	l.Pages = max((len(found.oldest)+itemsPerPage-1)/itemsPerPage, 1)
	l.Page, l.Items = min(page+1, l.Pages), []itemReport{}
	for _, item := range found.oldest[(l.Page-1)*itemsPerPage : min(l.Page*itemsPerPage, len(found.oldest))] {
		r := itemReport{
			ID: item.ID, Key: item.Key, Group: item.Group, Reason: reasonOf(&item), Attempts: item.Progress.Attempts,
			Since: sinceOf(&item), Due: dueOf(&item), Error: shownText(item.Err), Priority: item.Priority, Deadline: item.Deadline,
		}
		if p.config.Describe != nil {
			r.Content = clip(textOf(item.Input, p.config.Describe), maxContentBytes)
		}
		l.Items = append(l.Items, r)
	}
	return l
}

// health names the worst thing that is true of a source. An open breaker counts only while items wait for it.
func (r *sourceReport) health() string {
	switch n := r.Reasons; {
	case r.Error != "":
		return "stopped"
	case r.HasStats && r.Workers == 0:
		return "not_running"
	case r.Pending == 0:
		return "idle"
	case r.OpenBreakers > 0 && (n["breaker"] > 0 || (len(r.Stuck) > 0 && r.Stuck[0].Reason == "breaker")):
		return "breaker_open"
	case n["breaker"]+n["hint"]+n["gate"] > 0:
		return "held"
	case n["backoff"] > 0:
		return "retrying"
	}
	return "working"
}

// firstBuckets returns the buckets to show, each with the text of its latest error.
func firstBuckets(buckets []bucket, most int) (shown []bucket, more bool) {
	shown = append([]bucket{}, buckets[:min(len(buckets), most)]...)
	for i := range shown {
		shown[i].Error = briefText(shown[i].latest)
	}
	return shown, len(buckets) > most
}
