package pgoutbox

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/internal/store"
)

// session is one replica's run. It owns some shards, and only it changes their rows, so it
// need not write a row to take it.
type session struct {
	store.Settings
	caller
	scheduler store.Scheduler

	membership   membership
	renewing     sync.WaitGroup
	stopRenewing func()
	failed       bool
	loggedAt     time.Time

	// These are of the step that is under way.
	ctx   context.Context // it ends when the run stops, too
	lease *lease
	now   int64
	more  bool  // it has left work for the next
	err   error // once it is set, the step makes no more calls

	taken        map[uint64]*row // until the change that releases one is committed
	changes      []store.Change
	groupChanges []store.Group
	ownership
	polling
	cursors
}

func (db *database) Begin(settings store.Settings) store.Session {
	s := &session{Settings: settings, caller: db.on(db.pool), taken: map[uint64]*row{}}
	s.groups, s.inherited, s.sweeps = map[string]*groupCursors{}, map[string]inheritance{}, map[string]int64{}
	s.activeAt, s.pollTimer = time.Now(), time.AfterFunc(store.PollInterval, s.pollNow)

	ctx, stop := context.WithCancel(context.Background())
	s.stopRenewing = stop
	s.renewing.Go(func() { s.membership.keep(ctx, db, s.pollNow) })
	db.session.Store(s)
	return s
}

func (s *session) Close() error {
	s.db.session.Store(nil)
	s.stopRenewing()
	s.renewing.Wait()
	s.pollTimer.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), s.db.lease/2)
	defer cancel()
	if !s.failed { // After a failure calls may still be running, so the lease has to run out.
		_ = s.exec(ctx, "leave", s.membership.member) // If this fails, it runs out too.
	}
	return nil
}

// Step rides out a server that cannot be reached. Calls end with the lease meanwhile.
func (s *session) Step(scheduler store.Scheduler) (next time.Time, err error) {
	s.scheduler = scheduler
	changes, groups := scheduler.Changes()
	s.changes, s.groupChanges = append(s.changes, changes...), append(s.groupChanges, groups...)
	for timeout, pause := s.db.lease, 10*time.Millisecond; ; pause = min(2*pause, s.db.lease/renewals) {
		if timedOut := s.step(timeout); timedOut {
			timeout = min(2*timeout, time.Hour)
		}
		switch stopped := s.Context.Err() != nil; {
		case s.err == nil && s.more:
			return s.Now(), nil
		case s.err == nil && s.nextDue > s.now:
			return timeOf(s.nextDue), nil
		case s.err == nil, stopped && len(s.changes)+len(s.groupChanges) == 0:
			return time.Time{}, nil
		case hasState(s.err, leaseLost):
			s.lease.cancel()
			s.drop(allShards)
			continue
		case !isTemporary(s.err) || (stopped && s.lease.Err() != nil):
			s.failed = true
			return time.Time{}, s.err
		}
		if time.Since(s.loggedAt) > time.Minute {
			s.loggedAt = time.Now()
			slog.Warn("pgoutbox: PostgreSQL has failed; trying again", "outbox", s.db.name, "error", s.err)
		}
		s.listAgain() // The step may have dropped cursors that it had yet to read.
		s.pollWanted.Store(true)
		time.Sleep(pause)
	}
}

func (s *session) step(timeout time.Duration) (timedOut bool) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	untilStop, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(s.Context, stop)()

	l := s.membership.lease.Load()
	if s.lease != nil && s.lease.member != l.member {
		s.drop(allShards)
	}
	s.ctx, s.lease, s.now, s.more, s.err = untilStop, l, nanos(s.Now()), false, nil
	running, leased := s.Context.Err() == nil, l != nil && l.Err() == nil
	if running && leased {
		s.commit(ctx, s.readTurns)
		s.balance()
		s.poll()
		s.listQueues()
		s.followKeys()
		s.expire()
		s.readTurns()
	}
	s.commit(ctx, nil) // with the dead letters that the reads have made
	if failure := s.membership.failure.Load(); running && !leased && s.err == nil && failure != nil {
		s.err = *failure
	}
	return ctx.Err() != nil
}

// call is [caller.each] within a step. It reports whether the step is still free of errors.
func (s *session) call(function string, args, columns []any, visit func()) bool {
	if s.err == nil {
		s.err = s.each(s.ctx, function, args, columns, visit)
	}
	return s.err == nil
}
