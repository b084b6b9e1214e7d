package pgoutbox

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/retrypipe/retrypipe/clockutil"
)

// renewals is how many times a lease is renewed within its length.
const renewals = 10

// lease is the context of a member's calls. It ends at 0.8 of the lease's length after the
// last renewal that succeeded was sent, and so before another member can take over.
type lease struct {
	context.Context
	cancel context.CancelFunc
	member int64
	timer  *time.Timer
	until  atomic.Pointer[time.Time]
}

// Err does not wait for the timer, which in a process that was frozen may come after new calls.
func (l *lease) Err() error {
	if time.Now().After(*l.until.Load()) {
		l.cancel()
	}
	return l.Context.Err()
}

// membership keeps a session's row in the table members.
type membership struct {
	lease   atomic.Pointer[lease] // the latest, or nil
	failure atomic.Pointer[error] // of the latest renewal
	member  int64
	joined  bool
	conn    *pgx.Conn // its own, since the pool may be busy for longer than the lease
}

// keep renews the lease until ctx ends. It calls wake for a new lease, and after a failure.
func (m *membership) keep(ctx context.Context, db *database, wake func()) {
	for m.member = rand.Int64(); ctx.Err() == nil; {
		sent := time.Now()
		known, err := m.renew(ctx, db)
		l, until := m.lease.Load(), sent.Add(db.lease*8/10)
		m.failure.Store(&err)
		switch {
		case err != nil:
			wake()
		case !known: // The others have taken over, so it starts again as a new member.
			l.cancel()
			m.member, m.joined = rand.Int64(), false
			continue
		case l != nil && l.Err() == nil:
			l.until.Store(&until)
			l.timer.Reset(time.Until(until))
		default:
			l = &lease{member: m.member}
			l.Context, l.cancel = context.WithCancel(context.Background())
			l.until.Store(&until)
			l.timer, m.joined = time.AfterFunc(time.Until(until), l.cancel), true
			m.lease.Store(l)
			wake()
		}
		_ = clockutil.Sleep(ctx, nil, db.lease/renewals-time.Since(sent)) // The loop sees its error.
	}
	m.disconnect(ctx)
	if l := m.lease.Load(); l != nil {
		l.timer.Stop()
		l.cancel()
	}
}

func (m *membership) renew(ctx context.Context, db *database) (known bool, err error) {
	// A stop lets it finish. Otherwise the server could add the member after it has left.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), db.lease/2)
	defer cancel()
	if m.conn == nil {
		pooled, err := db.pool.Acquire(ctx)
		if err != nil {
			return false, err
		}
		m.conn = pooled.Hijack()
	}
	err = db.on(m.conn).each(ctx, "renew", []any{m.member, db.lease.Milliseconds(), !m.joined}, []any{&known}, nil)
	if err != nil {
		m.disconnect(ctx)
	}
	return known, err
}

func (m *membership) disconnect(ctx context.Context) {
	if m.conn != nil {
		_ = m.conn.Close(ctx) // It is closed all the same.
		m.conn = nil
	}
}
