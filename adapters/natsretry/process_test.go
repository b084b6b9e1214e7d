package natsretry_test

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/adapters/natsretry"
	"github.com/retrypipe/retrypipe/adapters/natsretry/internal/local"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

const roleVariable = "NATSRETRY_TEST_ROLE"

// role makes the test binary a server, if it has a Name, or else a worker.
type role struct {
	Name, Dir, Routes string
	RoutePort         int

	URL           string
	Keyed         bool
	Pipeline      bool // it runs runPipeline
	Consume       bool // work uses Consume in place of Run
	AckWait       time.Duration
	MaxDeliveries int
}

func TestMain(m *testing.M) {
	var child role
	if json.Unmarshal([]byte(os.Getenv(roleVariable)), &child) != nil {
		// The tests mostly wait for the server's timers, so more can run at once than there are cores.
		_ = flag.Set("test.parallel", "16") // The flag exists, and the command line overrules it.
		os.Exit(m.Run())
	}
	go func() {
		switch {
		case child.Name != "":
			child.serve()
		case child.Pipeline:
			child.runPipeline()
		default:
			child.work()
		}
	}()
	_, _ = io.Copy(io.Discard, os.Stdin) // It ends with the parent.
}

// serve prints its URL.
func (c role) serve() {
	s, err := local.Start(&server.Options{
		ServerName: c.Name, StoreDir: c.Dir, Routes: server.RoutesFromStr(c.Routes),
		Cluster: server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: c.RoutePort},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(s.ClientURL())
}

// work prints each message that succeeds.
func (c role) work() {
	js, err := connect(c.URL)
	if err != nil {
		log.Fatal(err)
	}
	ours := config(settings{Workers: 8, Breaker: stage.NoBreaker, Policy: stage.Policy{Backoff: strategy.Fixed(50 * time.Millisecond)}})
	ours.AckWait, ours.MaxDeliveries = c.AckWait, c.MaxDeliveries
	if c.Keyed {
		ours.Stage.Key = keyOf
	}
	fn := func(ctx context.Context, m jetstream.Msg) error {
		time.Sleep(5 * time.Millisecond)
		switch body := string(m.Data()); {
		case body == "a13" && c.MaxDeliveries > 0:
			os.Exit(3)
		case c.MaxDeliveries > 0:
		case strings.HasPrefix(body, "bad"), strings.HasSuffix(body, "7") && stage.AttemptNumber(ctx) == 1:
			return errDown
		}
		_, err := fmt.Println(string(m.Data()))
		return err
	}
	if !c.Consume {
		log.Fatal(natsretry.Run(context.Background(), js, fn, ours))
	}
	from := source(c.Keyed)
	from.AckWait, from.MaxDeliveries = c.AckWait, c.MaxDeliveries
	log.Fatal(through(natsretry.Consume(js, from), fn, ours.Stage).DeadLetters(natsretry.DeadLetters(js, "dead")).Drain(context.Background()))
}

// spawn starts a child that writes to out. Its channel closes when it has died.
func spawn(t testing.TB, child role, out *os.File) (kill func(), died chan struct{}) {
	encoded, err := json.Marshal(child)
	require.NoError(t, err)
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), roleVariable+"="+string(encoded)), out, t.Output()
	_, err = cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	died = make(chan struct{})
	go func() {
		_ = cmd.Wait() // Every child is killed, or kills itself.
		close(died)
	}()
	kill = func() {
		_ = cmd.Process.Kill()
		<-died
	}
	t.Cleanup(kill)
	return kill, died
}

func pipe(t testing.TB) (*bufio.Scanner, *os.File) {
	from, to, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() {
		to.Close()
		from.Close()
	})
	return bufio.NewScanner(from), to
}

// sharedLog returns one pipe for all workers, so that lines arrive in the order of their calls.
func sharedLog(t testing.TB) (*landings, *os.File) {
	lines, out := pipe(t)
	landed := new(landings)
	go func() {
		for lines.Scan() {
			_ = landed.add(lines.Text())
		}
	}()
	return landed, out
}

var portsTried atomic.Int32

// routePorts finds free ports below the range that the system hands out, where no
// connection can take one before its server does.
func routePorts(n int) (ports []int) {
	for len(ports) < n {
		port := 10_000 + os.Getpid()%1000*20 + int(portsTried.Add(1))
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			listener.Close()
			ports = append(ports, port)
		}
	}
	return ports
}

// newCluster is newRig on three server processes, and how to kill each by its name.
func newCluster(t *testing.T) (*rig, map[string]func()) {
	t.Parallel()
	ports, kills := routePorts(3), map[string]func(){}
	var routes, urls []string
	for _, port := range ports {
		routes = append(routes, fmt.Sprint("nats://127.0.0.1:", port))
	}
	for i, port := range ports {
		name := fmt.Sprint("s", i)
		lines, out := pipe(t)
		kills[name], _ = spawn(t, role{Name: name, Dir: t.TempDir(), Routes: strings.Join(routes, ","), RoutePort: port}, out)
		out.Close()
		require.True(t, lines.Scan(), "the server did not start")
		urls = append(urls, lines.Text())
	}
	r := &rig{TB: t, url: strings.Join(urls, ",")}
	r.js = r.connect(r.url)
	for name, subject := range map[string]string{"WORK": "work.>", "DEAD": "dead"} {
		r.eventually("the cluster has formed", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := r.js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{subject}, Replicas: 3})
			return err == nil
		})
	}
	return r, kills
}

func TestKillingAWorkerAndThenTheLeaderLosesNothing(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		keyed bool
		each  int
	}{"shared": {false, 200}, "keyed": {true, 60}} {
		t.Run(name, func(t *testing.T) {
			r, servers := newCluster(t)
			landed, out := sharedLog(t)
			good, bad := interleaved(tc.each, strings.Split("abcdefgh", "")...), numbered("bad", 20)
			all := slices.Clone(good)
			for i, body := range bad {
				all = slices.Insert(all, i*len(good)/len(bad), body)
			}
			r.publish(all...)
			reach := func(n int) { r.eventually("the work goes on", func() bool { return len(landed.all()) >= n }) }

			worker := role{URL: r.url, Keyed: tc.keyed, AckWait: 2 * time.Second}
			kill, _ := spawn(t, worker, out)
			reach(1) // It has the pin, if there is one.
			_, second := spawn(t, worker, out)
			_, third := spawn(t, worker, out)
			reach(len(good) / 5)
			kill()
			reach(2 * len(good) / 5)
			leader := r.await("workers", func(info *jetstream.ConsumerInfo) bool { return info.Cluster.Leader != "" })
			servers[leader.Cluster.Leader]()

			r.drained()
			r.eventually("the log is read", func() bool { return len(landed.distinct()) >= len(good) })
			require.Equal(t, slices.Sorted(slices.Values(good)), landed.distinct())
			var dead []string
			for _, m := range r.dead() {
				dead = append(dead, string(m.Data))
			}
			require.ElementsMatch(t, bad, dead)
			if tc.keyed {
				landed.requireOrder(t)
			}
			select {
			case <-second:
			case <-third:
			default:
				return
			}
			t.Error("a worker has given up")
		})
	}
}

func TestAPoisonMessageBecomesADeadLetterAndThoseHeldWithItDoNot(t *testing.T) {
	t.Parallel()
	// About six crashes tell the poison message from the others. With a short AckWait, a busy machine adds deliveries.
	for name, worker := range map[string]role{
		"shared":             {AckWait: 200 * time.Millisecond, MaxDeliveries: 24},
		"keyed":              {AckWait: time.Second, MaxDeliveries: 4, Keyed: true},
		"Consume":            {AckWait: 200 * time.Millisecond, MaxDeliveries: 16, Consume: true},
		"Consume, exclusive": {AckWait: time.Second, MaxDeliveries: 5, Consume: true, Keyed: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			landed, out := sharedLog(t)
			r.publish(numbered("a", 30)...)
			worker.URL = r.url
			_, died := spawn(t, worker, out)
			r.await("workers", func(info *jetstream.ConsumerInfo) bool {
				select {
				case <-died:
					_, died = spawn(t, worker, out)
				default:
				}
				return idle(info)
			})

			letters := r.dead()
			require.Len(t, letters, 1)
			require.Equal(t, "a13", string(letters[0].Data))
			require.Contains(t, letters[0].Header.Get(natsretry.HeaderError), fmt.Sprint("MaxDeliveries is ", worker.MaxDeliveries))
			r.eventually("the others have landed", func() bool { return len(landed.distinct()) == 29 })
		})
	}
}
