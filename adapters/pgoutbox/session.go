package pgoutbox

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/internal/store"
)

// session is one replica's run. It owns some shards, and only it changes their rows, so it
// need not write a row to take it.
type session struct {
	store.Settings
	caller
	scheduler store.Scheduler

	membership membership
	leave      func()        // stops the renewals
	lease      *lease        // as of this step
	published  atomic.Uint64 // owned, for other goroutines

	now      int64 // likewise
	more     bool  // this step has left work for the next
	failed   error
	loggedAt time.Time

	taken map[uint64]*row
	ownership
	uncommitted
	polling
	cursors
}

func (db *database) Begin(settings store.Settings) store.Session {
	s := &session{Settings: settings, caller: db.on(db.pool), taken: map[uint64]*row{}}
	s.groups, s.inherited, s.sweeps = map[string]*groupCursors{}, map[string]inheritance{}, map[string]int64{}
	s.saves, s.activeAt = map[uint64]*save{}, time.Now()
	s.pollTimer = time.AfterFunc(store.PollInterval, s.pollNow)

	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		s.membership.keep(ctx, db, s.pollNow)
	}()
	s.leave = func() {
		stop()
		<-stopped
	}
	db.session.Store(s)
	return s
}

func (s *session) Close() error {
	s.db.session.Store(nil)
	s.leave()
	s.pollTimer.Stop()
	if l := s.membership.lease.Load(); l != nil {
		l.timer.Stop()
		l.cancel()
	}
	ctx, cancel := context.WithTimeout(context.Background(), s.db.lease/2)
	defer cancel()
	if s.failed == nil { // After a failure calls may still be running, so the lease has to run out.
		_ = s.exec(ctx, "leave", s.membership.member) // If this fails, it runs out too.
	}
	return nil
}

// Step rides out a server that cannot be reached. Calls end with the lease meanwhile.
func (s *session) Step(scheduler store.Scheduler) (next time.Time, err error) {
	s.scheduler = scheduler
	s.note(scheduler.Changes())
	for timeout, pause := s.db.lease, 10*time.Millisecond; ; timeout, pause = min(2*timeout, time.Hour), min(2*pause, s.db.lease/renewals) {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		s.more = false
		err := s.step(ctx)
		if ctx.Err() == nil {
			timeout /= 2 // Only a statement that was too slow gets more time.
		}
		cancel()
		switch {
		case err == nil && s.more:
			return s.Now(), nil
		case err == nil && s.nextDue > s.now:
			return timeOf(s.nextDue), nil
		case err == nil:
			return time.Time{}, nil
		case hasState(err, leaseLost):
			s.lease.cancel()
			s.drop(allShards)
			continue
		case s.Context.Err() != nil && s.isEmpty():
			return time.Time{}, nil
		case !isTemporary(err) || (s.Context.Err() != nil && s.lease.Err() != nil):
			s.failed = err
			return time.Time{}, err
		}
		if time.Since(s.loggedAt) > time.Minute {
			s.loggedAt = time.Now()
			slog.Warn("pgoutbox: PostgreSQL has failed; trying again", "outbox", s.db.name, "error", err)
		}
		time.Sleep(pause)
	}
}

// step can be repeated after an error.
func (s *session) step(ctx context.Context) error {
	l := s.membership.lease.Load()
	if s.lease != nil && s.lease.member != l.member {
		s.drop(allShards)
	}
	s.lease, s.now = l, nanos(s.Now())
	if s.Context.Err() != nil {
		return s.commit(ctx)
	}
	if l == nil || l.Err() != nil {
		err := s.commit(ctx)
		if failure := s.membership.failure.Load(); err == nil && failure != nil {
			return *failure
		}
		return err
	}
	untilStop, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.Context, cancel)()
	if err := s.commitDuring(ctx, func() error { return s.readTurns(untilStop) }); err != nil {
		return err
	}
	for _, part := range []func(context.Context) error{s.balance, s.restoreGroups, s.poll, s.listQueues, s.followKeys, s.expire, s.readTurns} {
		if err := part(untilStop); err != nil {
			return err
		}
	}
	return s.commit(ctx) // the dead letters that the reads have made
}
