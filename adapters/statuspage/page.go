package statuspage

import (
	"cmp"
	cryptorand "crypto/rand"
	"fmt"
	"iter"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"weak"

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
	// Hosts is the names that a request's Host may have, such as "status.example.com".
	// Ports are ignored. Localhost and IP addresses are always accepted, and all else is refused.
	Hosts []string
}

// Source is a *stage.Stage, an *outbox.Outbox or a *natsretry.Runner.
//
// A type of your own needs only Scan to have its items listed. With a stage's Stats it
// also gets totals and charts, and with its RetryWhere and CancelWhere it gets actions.
type Source interface {
	Scan() iter.Seq[stage.Status[any]]
}

// Page is an [http.Handler] that shows sources. Its methods are safe for concurrent use.
type Page struct {
	config      Config
	crossOrigin http.CrossOriginProtection
	token       string // see isCrossOrigin

	mu      sync.Mutex
	entries []*entry // in the order in which they were added
}

// entry is a source, with what the page remembers of it.
type entry struct {
	name      string
	source    backend
	history   history
	scans     scanCache
	confirmed confirmedAction
	removed   atomic.Bool
}

// New returns a page with no sources.
func New(c Config) *Page { return &Page{config: c, token: cryptorand.Text()} }

// Add shows a source under a name, until remove is called. The source need not be
// running yet. A name that is in use gets a number, as in "fetch (2)".
func (p *Page) Add(name string, source Source) (remove func()) {
	if source == nil {
		panic(fmt.Sprintf("statuspage: source %q is nil", name))
	}
	e := &entry{source: backendOf(source), scans: scanCache{scans: map[filter]*scan{}}}
	e.confirmed.serial.Store(rand.Uint64N(1<<62) + 1)
	first, _ := e.source.figures() // A request will show the error.
	e.history.latest = totalsOf(first.Stats)
	sampleLater(weak.Make(e))

	p.mu.Lock()
	defer p.mu.Unlock()
	name = cmp.Or(name, "unnamed")
	e.name = name
	for n := 2; named(p.entries, e.name) != nil; n++ {
		e.name = fmt.Sprintf("%s (%d)", name, n)
	}
	p.entries = append(p.entries, e)
	return func() {
		e.removed.Store(true)
		e.scans.dropUnusedFor(0)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.entries = slices.DeleteFunc(p.entries, func(other *entry) bool { return other == e })
	}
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
