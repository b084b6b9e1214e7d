//go:build unix

package main

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// TestMain is the program itself when the test binary is called by its name.
func TestMain(m *testing.M) {
	maxRecord, demoSize = 2<<20, 1000 // The race detector makes the real sizes slow.
	maxBytes = 1 << 20                // So a large record that is never released hangs its test.
	if filepath.Base(os.Args[0]) == "ingest" {
		main()
		return
	}
	if err := flag.Set("test.parallel", "6"); err != nil { // Most of these tests wait more than they work.
		panic(err)
	}
	m.Run()
}

// A job is a folder to run the program in, and an endpoint for it.
type job struct {
	*testing.T
	dir, program, url string

	connections atomic.Int64
	mu          sync.Mutex
	answer      http.HandlerFunc // nil accepts every record
	calls       []call
}

type call struct {
	method, key, body string
	accepted          bool
}

func newJob(t *testing.T) *job {
	t.Parallel()
	j := &job{T: t, dir: t.TempDir(), program: filepath.Join(t.TempDir(), "Ann's bin", "ingest")}
	self, err := os.Executable()
	require.NoError(t, err)
	require.NoError(t, os.Mkdir(filepath.Dir(j.program), 0o700))
	require.NoError(t, os.Symlink(self, j.program))

	server := httptest.NewUnstartedServer(j)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			j.connections.Add(1)
		}
	}
	server.Start()
	t.Cleanup(server.Close)
	j.url = server.URL
	return j
}

func (j *job) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	j.mu.Lock()
	answer := j.answer
	j.calls = append(j.calls, call{r.Method, r.Header.Get("Idempotency-Key"), string(body), answer == nil})
	j.mu.Unlock()
	if answer != nil {
		r.Body = io.NopCloser(bytes.NewReader(body))
		answer(w, r)
	}
}

func (j *job) answerWith(answer http.HandlerFunc) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.answer = answer
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func (j *job) seen() []call {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.calls)
}

// followDraft makes the endpoint act as the Idempotency-Key draft says. It stores what first lets
// through, refuses a key that is not in quotes or that came with another body, and returns what it has stored.
func (j *job) followDraft(first func(body string) (status int)) (stored func() []string) {
	var mu sync.Mutex
	var accepted []string
	bodies, statuses := map[string]string{}, map[string]int{}
	j.answerWith(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		key := r.Header.Get("Idempotency-Key")
		mu.Lock()
		defer mu.Unlock()
		switch earlier, seen := bodies[key]; {
		case !regexp.MustCompile(`^"[^"\\]+"$`).MatchString(key):
			w.WriteHeader(http.StatusBadRequest)
		case seen && earlier != string(body):
			w.WriteHeader(http.StatusUnprocessableEntity)
		case seen:
			w.WriteHeader(statuses[key])
		default:
			bodies[key], statuses[key] = string(body), first(string(body))
			if statuses[key] == http.StatusOK {
				accepted = append(accepted, string(body))
			}
			w.WriteHeader(statuses[key])
		}
	})
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(accepted)
	}
}

// requireDelivered checks that each record was accepted once, and that it had
// one key of its own in all calls.
func (j *job) requireDelivered(records ...string) {
	j.Helper()
	var accepted []string
	bodies := map[string]string{}
	for _, c := range j.seen() {
		require.Equal(j, http.MethodPost, c.method)
		if body, ok := bodies[c.key]; ok {
			require.True(j, body == c.body, "two bodies have the key %q", c.key)
		}
		if bodies[c.key] = c.body; c.accepted {
			accepted = append(accepted, c.body)
		}
	}
	slices.Sort(accepted)
	require.Equal(j, slices.Sorted(slices.Values(records)), accepted)
	require.Len(j, bodies, len(records), "keys")
}

func (j *job) await(condition func() bool) {
	j.Helper()
	require.Eventually(j, condition, time.Minute, 5*time.Millisecond)
}

func (j *job) awaitCalls(n int) { j.await(func() bool { return len(j.seen()) >= n }) }

func (j *job) write(name, text string) {
	require.NoError(j, os.WriteFile(filepath.Join(j.dir, name), []byte(text), 0o600))
}

func (j *job) read(name string) string {
	text, err := os.ReadFile(filepath.Join(j.dir, name))
	require.NoError(j, err)
	return string(text)
}

// records writes n different records to a file, and returns them.
func (j *job) records(name string, n int) (records []string) {
	for i := range n {
		records = append(records, fmt.Sprintf(`{"n":%d}`, i))
	}
	j.write(name, strings.Join(records, "\n")+"\n")
	return records
}

type storedLetter struct {
	Item           record
	Error, Outcome string
	Attempts       int
}

// letters returns the dead letters in a file, by line number.
func (j *job) letters(name string) (letters []storedLetter) {
	for line := range strings.Lines(j.read(name)) {
		var l storedLetter
		require.NoError(j, json.Unmarshal([]byte(line), &l))
		letters = append(letters, l)
	}
	slices.SortFunc(letters, func(a, b storedLetter) int { return a.Item.Line - b.Item.Line })
	return letters
}

// A process is one run of the program.
type process struct {
	*exec.Cmd
	job            *job
	stdout, stderr output
}

type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// shell prepares a line of shell, in which $INGEST is the program and $INGEST_URL the endpoint.
func (j *job) shell(line string) *process {
	p := &process{Cmd: exec.CommandContext(j.Context(), "sh", "-c", line), job: j}
	p.Dir, p.Stdout, p.Stderr = j.dir, &p.stdout, &p.stderr
	p.Env = append(os.Environ(), "INGEST="+j.program, "INGEST_URL="+j.url, "TMPDIR="+j.dir, "GORACE=atexit_sleep_ms=0")
	return p
}

// ingest prepares a run against the endpoint. flags is in the shell's syntax.
func (j *job) ingest(flags string) *process {
	return j.shell(`exec "$INGEST" -url "$INGEST_URL" -backoff 'fixed(1ms)' ` + flags)
}

func (p *process) start() *process {
	require.NoError(p.job, p.Start())
	return p
}

// exits runs p to its end, and checks its status.
func (p *process) exits(want int) *process {
	p.job.Helper()
	if p.Process == nil {
		p.start()
	}
	_ = p.Wait() // The status says more.
	require.Equal(p.job, want, p.ProcessState.ExitCode(), "%s%.2000s", &p.stdout, &p.stderr)
	return p
}

func (p *process) interrupt() *process {
	require.NoError(p.job, p.Process.Signal(os.Interrupt))
	p.job.await(func() bool { return strings.Contains(p.stdout.String(), "Stopping") })
	return p
}

// commands returns the commands that p printed.
func (p *process) commands() (commands []string) {
	for line := range strings.Lines(p.stdout.String()) {
		if command, ok := strings.CutPrefix(line, "  "); ok {
			commands = append(commands, "exec "+strings.TrimSpace(command))
		}
	}
	return commands
}

// finish lets the endpoint accept everything, and runs the commands that p printed.
func (p *process) finish() {
	p.job.Helper()
	p.job.answerWith(nil)
	for _, command := range p.commands() {
		p.job.shell(command).exits(0)
	}
}
