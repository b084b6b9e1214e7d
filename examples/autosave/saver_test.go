package main

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"
)

// A server refuses the first calls that it gets.
type server struct {
	sync.Mutex
	refusals int
	calls    []string
	reports  []string
}

func (srv *server) save(_ context.Context, e edit) error {
	srv.Lock()
	defer srv.Unlock()
	if srv.calls = append(srv.calls, e.text); len(srv.calls) <= srv.refusals {
		return errors.New("busy")
	}
	return nil
}

func (srv *server) report(e edit, err error) {
	srv.Lock()
	defer srv.Unlock()
	srv.reports = append(srv.reports, e.text+": "+err.Error())
}

func start(t *testing.T, refusals int) (*saver, *server, *clock.Mock) {
	srv, mock := &server{refusals: refusals}, clock.NewMock()
	s, err := newSaver(mock, srv.save, srv.report)
	require.NoError(t, err)
	t.Cleanup(func() { s.close() })
	return s, srv, mock
}

// The stage runs on goroutines of its own, so a test must let an item begin its
// wait before it moves the mock. One way is to poll Stats.
func TestMockClockByPolling(t *testing.T) {
	s, srv, mock := start(t, 1)
	eventually := func(f func() bool) { require.Eventually(t, f, time.Minute, time.Millisecond) }

	s.edit("notes", "a")
	eventually(func() bool { return s.stage.Stats().Waiting == 1 })
	mock.Add(10 * time.Second)
	eventually(func() bool { return s.status("notes") == "saved" })
	require.Equal(t, []string{"a", "a"}, srv.calls)
}

// The other way is synctest.Wait, which returns once the stage has nothing left to do.
func TestMockClockInSynctest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, srv, mock := start(t, 2)

		s.edit("notes", "a")
		requireStatus(t, s, "retrying in 10s")
		mock.Add(9 * time.Second)
		requireStatus(t, s, "retrying in 1s")
		mock.Add(time.Second)
		requireStatus(t, s, "retrying in 20s")
		mock.Add(20 * time.Second)
		requireStatus(t, s, "saved")
		require.Len(t, srv.calls, 3)
	})
}

func requireStatus(t *testing.T, s *saver, want string) {
	t.Helper()
	synctest.Wait()
	require.Equal(t, want, s.status("notes"))
}

func TestOfflineEditsAreHeldAndOnlyTheNewestIsSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, srv, mock := start(t, 0)

		s.offline()
		s.edit("notes", "a")
		s.edit("plan", "x")
		s.edit("notes", "ab")
		mock.Add(24 * time.Hour)
		requireStatus(t, s, "offline, will save later")
		require.Empty(t, srv.calls)

		s.online()
		requireStatus(t, s, "saved")
		require.ElementsMatch(t, []string{"ab", "x"}, srv.calls)
		require.Empty(t, srv.reports)
	})
}

func TestAWaitIsCutShort(t *testing.T) {
	for name, act := range map[string]func(*saver){
		"by retry now":    func(s *saver) { s.retryNow("notes") },
		"by reconnecting": func(s *saver) { s.offline(); s.online() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, srv, _ := start(t, 1)
				s.edit("notes", "a")
				requireStatus(t, s, "retrying in 10s")
				s.edit("notes", "ab")
				requireStatus(t, s, "retrying in 10s")
				act(s)
				requireStatus(t, s, "saved")
				require.Equal(t, []string{"a", "ab"}, srv.calls)
			})
		})
	}
}

func TestGivingUpIsReportedOnceAndCanBeRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, srv, mock := start(t, 5)

		s.edit("notes", "a")
		for range 4 {
			synctest.Wait()
			mock.Add(time.Minute)
		}
		requireStatus(t, s, "not saved: busy")

		s.retryNow("notes")
		requireStatus(t, s, "saved")
		require.Equal(t, []string{"a: busy"}, srv.reports)
	})
}

func TestCloseReturnsWhatIsNotSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _, _ := start(t, 0)
		s.edit("notes", "a")
		s.edit("plan", "x")
		requireStatus(t, s, "saved")
		s.offline()
		s.edit("notes", "ab")
		require.Equal(t, []edit{{"notes", "ab", 2}}, s.close())
	})
}

func TestPlay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, play(&out))
		require.Equal(t, `Type three words while offline
  [notes: offline, will save later]
Reconnect
  server: notes is now "milk, eggs, tea"
  [notes: saved]
Type while the server is busy
  [plan: retrying in 10s]
Press "retry now"
  server: plan is now "ship it"
  [plan: saved]
Type in a read-only document
  error report: handbook, version 1: it is read-only
  [handbook: not saved: it is read-only]
Unsaved on exit: handbook, "no meetings"
`, out.String())
	})
}
