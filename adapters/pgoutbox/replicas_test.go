package pgoutbox_test

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/outbox"
	"github.com/retrypipe/retrypipe/adapters/pgoutbox"
	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/internal/pgtest"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

// replicaVariable has a URL, and makes the test binary a replica. Its argument is the outbox's name.
const replicaVariable = "PGOUTBOX_TEST_REPLICA"

var replicaConfig = config{Workers: 16, Key: keyOf, Policy: stage.Policy{Backoff: strategy.Fixed(5 * time.Millisecond)}}

// beReplica prints each call that succeeds, with its start and its end.
func beReplica(url string) {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // It ends with the test.
		os.Exit(0)
	}()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	log.SetOutput(os.Stderr)
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		log.Fatal(err)
	}
	box, err := pgoutbox.Open(ctx, pool, os.Args[1], replicaConfig, outbox.Options{Lease: time.Second})
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(box.Run(ctx, func(ctx context.Context, item string) error {
		start := time.Now().UnixNano()
		time.Sleep(rand.N(10 * time.Millisecond))
		if item == "poison" {
			os.Exit(3)
		} else if rand.N(10) == 0 {
			return errors.New("down")
		}
		end := time.Now().UnixNano()
		if ctx.Err() == nil {
			fmt.Println(item, start, end)
		}
		return ctx.Err()
	}, replicaConfig))
}

type call struct {
	item       string
	start, end int64
}

// cluster is three processes, and a producer.
type cluster struct {
	*testing.T
	name     string
	pool     *pgxpool.Pool
	box      *pgoutbox.Outbox[string]
	replicas [3]*replica
	acked    []string // the items of each Put that succeeded
	puts     int

	mu    sync.Mutex
	calls []call
}

type replica struct {
	*exec.Cmd
	link  *link
	ended chan struct{}
}

func newCluster(t *testing.T, server *pgtest.Server) *cluster {
	c := &cluster{T: t, name: newName(), pool: connect(t, server.URL)}
	c.box = open(t, c.pool, c.name, replicaConfig)
	for i := range c.replicas {
		c.replicas[i] = c.start(newLink(t, server.Port))
	}
	waitForShares(t, c.pool, c.name, 3)
	return c
}

func (c *cluster) start(l *link) *replica {
	self, err := os.Executable()
	require.NoError(c, err)
	r := &replica{exec.Command(self, c.name), l, make(chan struct{})}
	r.Env, r.Stderr = append(os.Environ(), replicaVariable+"="+l.url, "GORACE=atexit_sleep_ms=0 halt_on_error=1"), os.Stderr
	_, err = r.StdinPipe()
	require.NoError(c, err)
	out, err := r.StdoutPipe()
	require.NoError(c, errors.Join(err, r.Start()))
	go func() {
		defer close(r.ended)
		for lines := bufio.NewScanner(out); lines.Scan(); {
			var k call
			if _, err := fmt.Sscan(lines.Text(), &k.item, &k.start, &k.end); err == nil {
				c.mu.Lock()
				c.calls = append(c.calls, k)
				c.mu.Unlock()
			}
		}
		_ = r.Wait()
	}()
	c.Cleanup(r.kill)
	return r
}

func (r *replica) kill() {
	_ = r.Process.Kill()
	<-r.ended
}

func (r *replica) hasEnded() bool {
	select {
	case <-r.ended:
		return true
	default:
		return false
	}
}

// load puts the next version of 100 keys, again and again until done. It keeps the backlog short.
func (c *cluster) load(what string, done func() bool) {
	c.Helper()
	waitFor(c, what, func() bool {
		if s, err := c.box.Stats(); err == nil && s.Pending < 1000 {
			c.puts++
			if items := numbered(fmt.Sprintf("%%d-%06d", c.puts), 100); c.box.Put(c.Context(), items...) == nil {
				c.acked = append(c.acked, items...)
			}
		}
		return done()
	})
}

func (c *cluster) loadFor(d time.Duration) {
	begun := time.Now()
	c.load("time to pass", func() bool { return time.Since(begun) > d })
}

// loadUntilOwners goes on until all the shards have owners, and there are n of those.
func (c *cluster) loadUntilOwners(n int) {
	c.Helper()
	c.load(fmt.Sprint(n, " owners"), func() bool {
		var ok bool
		query := "select count(distinct member) = $1 and count(member) = 64 from retrypipe_" + c.name + ".shards"
		return c.pool.QueryRow(c.Context(), query, n).Scan(&ok) == nil && ok
	})
	c.loadFor(100 * time.Millisecond)
}

// check waits for the rest, and checks that each key's calls came in order, one at a time.
func (c *cluster) check(dead int) {
	waitFor(c, "the backlog", func() bool { s, err := c.box.Stats(); return err == nil && s.Pending == 0 })
	for _, r := range c.replicas {
		require.False(c, r.hasEnded(), "a replica has given up")
		r.kill()
	}
	waitForStats(c, c.box, outbox.Stats{Dead: dead})
	require.Zero(c, count(c, c.pool, "select count(*) from retrypipe_"+c.name+".items"))
	slices.SortFunc(c.calls, func(a, b call) int { return cmp.Compare(a.start, b.start) })
	last, landed := map[string]call{}, map[string]bool{}
	for _, k := range c.calls {
		before := last[keyOf(k.item)]
		require.True(c, before.item <= k.item && before.end <= k.start, "%v came after %v", k, before)
		last[keyOf(k.item)], landed[k.item] = k, true
	}
	for _, item := range c.acked {
		require.True(c, landed[item], "%s is lost", item)
	}
}

// link is a replica's network, which can drop everything without a word.
type link struct {
	url string
	cut sync.RWMutex
}

func newLink(t *testing.T, port int) *link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	l := &link{url: fmt.Sprintf("postgres://postgres@%s/postgres?sslmode=disable", listener.Addr())}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
				go l.forward(client, server)
				go l.forward(server, client)
			} else {
				client.Close()
			}
		}
	}()
	return l
}

func (l *link) forward(from, to net.Conn) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for err := error(nil); err == nil; {
		var n int
		n, err = from.Read(buffer)
		l.cut.RLock()
		l.cut.RUnlock() //nolint:staticcheck // It only waits.
		_, _ = to.Write(buffer[:n])
	}
}

func TestThreeReplicasLoseNothingAndKeepOrder(t *testing.T) {
	t.Parallel()
	rounds := 1
	if os.Getenv("RETRYPIPE_LONG") != "" {
		rounds = 5
	}
	for name, fault := range map[string]func(*cluster, *pgtest.Server, *replica) *replica{
		"kill -9": func(c *cluster, _ *pgtest.Server, r *replica) *replica {
			r.kill()
			c.loadUntilOwners(2)
			return c.start(r.link)
		},
		"a frozen process": func(c *cluster, _ *pgtest.Server, r *replica) *replica {
			require.NoError(c, r.Process.Signal(syscall.SIGSTOP))
			c.loadUntilOwners(2)
			require.NoError(c, r.Process.Signal(syscall.SIGCONT))
			return r
		},
		"a cut-off": func(c *cluster, _ *pgtest.Server, r *replica) *replica {
			r.link.cut.Lock()
			defer r.link.cut.Unlock()
			c.loadUntilOwners(2)
			return r
		},
		"a crash of the database, and a restart": func(c *cluster, server *pgtest.Server, r *replica) *replica {
			server.Crash()
			c.loadFor(1200 * time.Millisecond)
			require.NoError(c, server.Restart())
			c.loadFor(300 * time.Millisecond)
			require.NoError(c, server.Restart())
			c.loadUntilOwners(3)
			return r
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sharedURL(t)
			server := shared
			if strings.Contains(name, "database") {
				server = pgtest.Start(t, "fsync=off")
			}
			c := newCluster(t, server)
			for round := range rounds {
				c.loadFor(200 * time.Millisecond)
				c.replicas[round%3] = fault(c, server, c.replicas[round%3])
				c.loadUntilOwners(3)
			}
			c.check(0)
		})
	}
}

func TestAnItemThatKillsReplicasEndsAsTheOnlyDeadLetter(t *testing.T) {
	t.Parallel()
	sharedURL(t)
	c := newCluster(t, shared)
	c.loadFor(100 * time.Millisecond)
	require.NoError(t, c.box.Put(t.Context(), "poison"))
	crashes := 0
	c.load("the dead letter", func() bool {
		s, err := c.box.Stats()
		for i, r := range c.replicas {
			if r.hasEnded() {
				c.replicas[i], crashes = c.start(r.link), crashes+1
			}
		}
		return err == nil && s.Dead > 0
	})
	c.check(1)
	require.LessOrEqual(t, crashes, 3)
	for letter, err := range c.box.DeadLetters(t.Context()) {
		require.NoError(t, err)
		require.Equal(t, []any{"poison", hooks.Panicked}, []any{letter.Item, letter.Outcome})
	}
}

func TestACallEndsBeforeAnotherReplicaTakesOverFromOneThatIsCutOff(t *testing.T) {
	t.Parallel()
	url, name, c := sharedURL(t), newName(), config{Grace: time.Hour}
	l := newLink(t, shared.Port)
	var events delivered
	background(t, open(t, connect(t, l.url), name, c), func(ctx context.Context, _ string) error {
		_ = events.add(ctx, "start")
		<-ctx.Done()
		_ = events.add(ctx, "end")
		return ctx.Err()
	}, c)
	other := open(t, connect(t, url), name, c)
	require.NoError(t, other.Put(t.Context(), "taken over"))
	waitFor(t, "the call", func() bool { return len(events.soFar()) == 1 })
	l.cut.Lock()
	defer l.cut.Unlock()
	require.NoError(t, other.Drain(t.Context(), events.add, c))
	require.Equal(t, []string{"start", "end", "taken over"}, events.soFar())
}

// These are the rules of the SQL that only a race would show otherwise.
func TestAMemberIsRemovedOnlyAfterALeaseOfUptimeAndThenCannotCommit(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t, "fsync=off")
	pool := connect(t, server.URL)
	require.NoError(t, open(t, pool, "a", config{}).Put(t.Context(), "item"))
	do := func(statement string) error {
		_, err := pool.Exec(t.Context(), "set search_path = retrypipe_a; "+statement)
		return err
	}
	members := func() int {
		require.NoError(t, do("select renew(2, 60000, true); select balance(2, '{}', 1)"))
		return count(t, pool, "select count(*) from retrypipe_a.members")
	}
	require.NoError(t, do("select renew(1, 60000, true); update members set renewed = now() - interval '1 day'"))
	require.Equal(t, 2, members())
	require.NoError(t, do("update members set lease = '0' where id = 1"))
	require.Equal(t, 1, members())
	require.ErrorContains(t, do("select commit(1, 1, false, '{1}', '{}')"), "the lease has been lost")
	require.Equal(t, 1, count(t, pool, "select count(*) from retrypipe_a.items"))
}
