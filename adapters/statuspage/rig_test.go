package statuspage_test

import (
	"context"
	"encoding/json"
	"errors"
	"html"
	"iter"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/statuspage"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/inspect"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// job fails with Err, until its service is mended.
type job struct {
	Key, Group, Secret string
	Err                error
}

// service is a running stage whose failed items wait for an hour.
type service struct {
	*stage.Stage[job, struct{}]
	t *testing.T

	mu     sync.Mutex
	mended bool
}

func startService(t *testing.T, change ...func(*stage.Config[job])) *service {
	s := &service{t: t}
	c := stage.Config[job]{
		Workers: 4, Policy: stage.Policy{Backoff: strategy.Fixed(time.Hour)},
		Key: func(j job) string { return j.Key }, Group: stage.Grouping[job]{Of: func(j job) string { return j.Group }},
	}
	for _, f := range change {
		f(&c)
	}
	s.Stage = stage.Retry(s.call, c)
	results, err := s.Start(t.Context(), make(chan job))
	require.NoError(t, err)
	go func() {
		for range results { // The tests read the outcomes from Stats.
		}
	}()
	t.Cleanup(func() { s.Close() })
	return s
}

func (s *service) call(_ context.Context, j job) (struct{}, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mended {
		return struct{}{}, nil
	}
	return struct{}{}, j.Err
}

func (s *service) mend() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mended = true
}

func (s *service) submit(jobs ...job) {
	for _, j := range jobs {
		require.NoError(s.t, s.Submit(s.t.Context(), j))
	}
	synctest.Wait()
}

func (s *service) pending() int {
	synctest.Wait()
	return s.Stats().Pending
}

var errDown = errors.New("status 503 Service Unavailable")

// memoryStore stands in for an outbox, which is in a module that this one cannot import.
type memoryStore struct {
	inspect.Handle
	readTime time.Duration // for each item
	scanning atomic.Int32

	mu                  sync.Mutex
	pending, dead       []inspect.Item
	retried             []uint64
	scans, samples      int
	readErr, writeErr   error
	beforeWrite         func()
	successesSinceStart int64
	breakerErrs         map[string]error
}

func newStore() *memoryStore {
	s := &memoryStore{}
	s.Handle = inspect.NewHandle(s)
	return s
}

func (s *memoryStore) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *memoryStore) put(id uint64, key string, err error) {
	status := stage.Status[any]{Key: key, State: stage.Ready, Err: err}
	s.locked(func() { s.pending = append(s.pending, inspect.Item{ID: id, Status: status}) })
}

func (s *memoryStore) putDead(id uint64, key string, err error) {
	status := stage.Status[any]{Key: key, State: stage.Done, Outcome: hooks.Exhausted, Err: err}
	s.locked(func() {
		s.dead = append(s.dead, inspect.Item{ID: id, Status: status, Ended: time.Now()})
		slices.SortFunc(s.dead, func(a, b inspect.Item) int { return int(a.ID) - int(b.ID) })
	})
}

func (s *memoryStore) ids(list *[]inspect.Item) (ids []uint64) {
	s.locked(func() {
		for _, item := range *list {
			ids = append(ids, item.ID)
		}
	})
	return ids
}

func (s *memoryStore) Figures() (inspect.Figures, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.samples++
	if s.readErr != nil {
		return inspect.Figures{}, s.readErr
	}
	outcomes := map[hooks.Outcome]int64{hooks.Succeeded: s.successesSinceStart}
	stats := stage.Stats{Pending: len(s.pending), Outcomes: outcomes, BreakerErrs: s.breakerErrs}
	return inspect.Figures{Stats: stats, Dead: len(s.dead)}, nil
}

func (s *memoryStore) Pending(ctx context.Context) iter.Seq2[inspect.Item, error] {
	return s.list(ctx, &s.pending)
}

func (s *memoryStore) Dead(ctx context.Context) iter.Seq2[inspect.Item, error] {
	return s.list(ctx, &s.dead)
}

func (s *memoryStore) list(ctx context.Context, list *[]inspect.Item) iter.Seq2[inspect.Item, error] {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scans++
	items, readErr := slices.Clone(*list), s.readErr
	return func(yield func(inspect.Item, error) bool) {
		s.scanning.Add(1)
		defer s.scanning.Add(-1)
		for _, item := range items {
			select {
			case <-time.After(s.readTime):
			case <-ctx.Done():
			}
			if err := errors.Join(readErr, ctx.Err()); err != nil {
				yield(inspect.Item{}, err)
				return
			}
			if !yield(item, nil) {
				return
			}
		}
	}
}

func (s *memoryStore) RetryNow(_ context.Context, ids ...uint64) (int, error) {
	s.locked(func() { s.retried = append(s.retried, ids...) })
	return len(ids), nil
}

func (s *memoryStore) Cancel(ctx context.Context, ids ...uint64) (int, error) {
	return s.move(ctx, ids, &s.pending, new([]inspect.Item))
}

func (s *memoryStore) Replay(ctx context.Context, ids ...uint64) (int, error) {
	return s.move(ctx, ids, &s.dead, &s.pending)
}

func (s *memoryStore) Purge(ctx context.Context, ids ...uint64) (int, error) {
	return s.move(ctx, ids, &s.dead, new([]inspect.Item))
}

func (s *memoryStore) move(ctx context.Context, ids []uint64, from, to *[]inspect.Item) (n int, err error) {
	if s.beforeWrite != nil {
		s.beforeWrite()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := errors.Join(s.writeErr, ctx.Err()); err != nil {
		return 0, err
	}
	for _, id := range ids {
		i := slices.IndexFunc(*from, func(item inspect.Item) bool { return item.ID == id })
		*to = append(*to, (*from)[i])
		*from = slices.Delete(*from, i, i+1)
	}
	return len(ids), nil
}

// pageOf returns a page that shows one source, named "jobs".
func pageOf(t *testing.T, c statuspage.Config, source statuspage.Source) *statuspage.Page {
	page := statuspage.New(c)
	t.Cleanup(page.Add("jobs", source))
	return page
}

var withActions = statuspage.Config{Actions: true}

func serve(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	if r.Host == "example.com" { // httptest's default
		r.Host = "localhost:6060"
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func get(h http.Handler, target string) *httptest.ResponseRecorder {
	return serve(h, httptest.NewRequest(http.MethodGet, target, nil))
}

func post(h http.Handler, target string) *httptest.ResponseRecorder {
	return serve(h, httptest.NewRequest(http.MethodPost, target, nil))
}

func getHTML(t require.TestingT, h http.Handler, target string) string {
	w := get(h, target)
	require.Equal(t, http.StatusOK, w.Code, w.Body.String())
	return w.Body.String()
}

// addresses returns every URL that a page refers to.
func addresses(page string) (urls []string) {
	for _, attribute := range []string{`href="`, `action="`, `src="`} {
		for _, rest := range strings.Split(page, attribute)[1:] {
			url, _, _ := strings.Cut(rest, `"`)
			urls = append(urls, html.UnescapeString(url))
		}
	}
	return urls
}

// These types spell out the JSON, so that a change to it fails a test.
type (
	response struct {
		Actions bool
		Error   string
		Confirm struct {
			Count int
			Post  string
		}
		Sources []source
	}
	source struct {
		Name, Health, Error  string
		Pending, Other, Dead int
		Reasons, Outcomes    map[string]int
		GivenUp              int `json:"given_up"`
		Stuck                []row
		MoreStuck            int `json:"more_stuck"`
		Workers              int
		OpenBreakers         int       `json:"open_breakers"`
		BreakerError         string    `json:"breaker_error"`
		HeldSince            time.Time `json:"breaker_held_since"`
		LastSuccess          time.Time `json:"last_success"`
		Recent               []interval
		List                 list
	}
	interval struct{ Successes, Retries, Failures int }
	list     struct {
		Complete                      bool
		Error                         string
		Scanned, Matched, Page, Pages int
		Causes, Groups, Items         []row
		MoreCauses                    bool `json:"more_causes"`
		MoreGroups                    bool `json:"more_groups"`
	}
	row struct {
		ID                                 uint64
		Key, Group, Reason, Error, Content string
		ErrorKind                          string `json:"error_kind"`
		ErrorsVary                         bool   `json:"errors_vary"`
		Count, Attempts, Priority          int
		Since, Due, Deadline               time.Time
	}
)

func getJSON(t require.TestingT, h http.Handler, query string) (r response) {
	require.NoError(t, json.Unmarshal([]byte(getHTML(t, h, "/?format=json&"+query)), &r))
	return r
}

func getSource(t require.TestingT, h http.Handler, query string) source {
	sources := getJSON(t, h, query).Sources
	require.Len(t, sources, 1)
	return sources[0]
}

func column[T any](rows []row, field func(row) T) (values []T) {
	for _, r := range rows {
		values = append(values, field(r))
	}
	return values
}

func keys(rows []row) []string { return column(rows, func(r row) string { return r.Key }) }
