package statuspage

import (
	"cmp"
	"fmt"
	"iter"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/retrypipe/retrypipe/stage"
)

// Config sets up a [Page]. The zero value is read-only, and shows no item's content.
type Config struct {
	// Actions lets a viewer retry and cancel items, and replay and purge dead letters.
	Actions bool
	// Describe returns the text to show for an item. It is called only for the items
	// on display, from many goroutines, and perhaps while the item is in a call, so it
	// must read nothing that the call changes. Nil means that no content is shown.
	Describe func(item any) string
}

// Source is a *stage.Stage, an *outbox.Outbox or a *natsretry.Runner.
//
// A type of your own is one too if it has a stage's Stats, Scan, RetryWhere and
// CancelWhere. Only Scan is listed here, since an outbox's Stats has another type.
type Source interface {
	Scan() iter.Seq[stage.Status[any]]
}

// Page is an [http.Handler] that shows sources. Its methods are safe for concurrent use.
type Page struct {
	config      Config
	crossOrigin http.CrossOriginProtection

	mu      sync.Mutex
	entries []*entry // in the order in which they were added
}

// entry is a source, with what the page remembers of it.
type entry struct {
	name    string
	source  backend
	history history
	scans   scanCache
	// serial is in the URL of each confirmation, and moves on when one is used. It starts
	// at random, so that one from before a restart, or from another replica, does not fit.
	serial atomic.Uint64
}

// New returns a page with no sources.
func New(c Config) *Page { return &Page{config: c} }

// Add shows a source under a name, until remove is called. The source need not be
// running yet. A name that is in use gets a number, as in "fetch (2)".
//
// Add panics if the source is nil, or is none of the kinds that [Source] lists.
func (p *Page) Add(name string, source Source) (remove func()) {
	e := &entry{source: backendOf(name, source)}
	e.serial.Store(rand.Uint64N(1<<62) + 1)
	e.startSampling()

	p.mu.Lock()
	defer p.mu.Unlock()
	name = cmp.Or(name, "unnamed")
	e.name = name
	for n := 2; named(p.entries, e.name) != nil; n++ {
		e.name = fmt.Sprintf("%s (%d)", name, n)
	}
	p.entries = append(p.entries, e)
	return func() { p.remove(e) }
}

func (p *Page) remove(e *entry) {
	e.history.stop()
	e.scans.clear()

	p.mu.Lock()
	defer p.mu.Unlock()
	p.entries = slices.DeleteFunc(p.entries, func(other *entry) bool { return other == e })
}

func (p *Page) currentEntries() []*entry {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.entries)
}

// named returns the entry with a name, or nil.
func named(entries []*entry, name string) *entry {
	for _, e := range entries {
		if e.name == name {
			return e
		}
	}
	return nil
}
