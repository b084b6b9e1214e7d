//go:build unix

// Package pgtest runs a throwaway PostgreSQL server on loopback, for tests and benchmarks.
//
// It looks for the programs in $RETRYPIPE_PG_BIN, else on PATH, else in Debian's folder.
package pgtest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// ErrMissing says that a program is not installed.
var ErrMissing = errors.New("not installed")

// A Server is a PostgreSQL server with a folder of its own. It keeps its port through restarts.
type Server struct {
	URL  string // of the database postgres, as its superuser
	Port int

	bin, dir string
	args     []string
	process  *exec.Cmd // nil while it is stopped
}

// Start starts a server that lasts as long as the test. Settings look like "fsync=off".
func Start(t testing.TB, settings ...string) *Server {
	t.Helper()
	s, err := New(settings...)
	Check(t, err)
	t.Cleanup(s.Close)
	return s
}

// Check fails the test on an error. For ErrMissing it skips it, unless $RETRYPIPE_NO_SKIP is set.
func Check(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrMissing) && os.Getenv("RETRYPIPE_NO_SKIP") == "" {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
}

// New starts a server that lasts until Close.
func New(settings ...string) (_ *Server, err error) {
	s := &Server{bin: os.Getenv("RETRYPIPE_PG_BIN")}
	if s.bin == "" {
		found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
		if onPath, err := exec.LookPath("initdb"); err == nil {
			found = append(found, onPath)
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("PostgreSQL is %w: run `apt-get install postgresql`, or set RETRYPIPE_PG_BIN to the folder of initdb", ErrMissing)
		}
		initdb, err := filepath.EvalSymlinks(found[len(found)-1]) // the other programs may have no links
		if err != nil {
			return nil, err
		}
		s.bin = filepath.Dir(initdb)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s.Port = listener.Addr().(*net.TCPAddr).Port
	s.URL = fmt.Sprintf("postgres://postgres@127.0.0.1:%d/postgres?sslmode=disable", s.Port)
	if s.dir, err = os.MkdirTemp("", "pgtest"); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	s.args = []string{"-D", s.dir, "-h", "127.0.0.1", "-p", strconv.Itoa(s.Port), "-k", "", "-c", "logging_collector=off"}
	for _, setting := range settings {
		s.args = append(s.args, "-c", setting)
	}
	if err = errors.Join(s.initialize(), listener.Close()); err == nil {
		err = s.Restart()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) initialize() error {
	if os.Geteuid() == 0 {
		if err := os.Chown(s.dir, nobody, nobody); err != nil {
			return err
		}
	}
	out, err := Command(filepath.Join(s.bin, "initdb"), "-D", s.dir, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync").CombinedOutput()
	if err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, out)
	}
	return nil
}

const nobody = 65534

// Command is exec.Command for a server that refuses to run as root.
func Command(program string, args ...string) *exec.Cmd {
	c := exec.Command(program, args...)
	c.Dir = "/"
	if os.Geteuid() == 0 {
		c.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return c
}

// Restart stops the server if it runs, starts it, and waits until it takes connections.
func (s *Server) Restart() error {
	s.Stop()
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	c := Command(filepath.Join(s.bin, "postgres"), s.args...)
	c.Stderr = log
	if err := c.Start(); err != nil {
		return err
	}
	s.process = c
	for begun := time.Now(); time.Since(begun) < time.Minute; time.Sleep(20 * time.Millisecond) {
		if exec.Command(filepath.Join(s.bin, "pg_isready"), "-d", s.URL).Run() == nil {
			return nil
		}
	}
	out, _ := os.ReadFile(log.Name())
	return fmt.Errorf("PostgreSQL did not start:\n%s", out)
}

// Stop shuts the server down cleanly, and ends its connections.
func (s *Server) Stop() { s.end(syscall.SIGINT) }

// Crash ends the server without a checkpoint, so that Restart recovers from the log.
func (s *Server) Crash() { s.end(syscall.SIGQUIT) }

// Close ends the server and removes its folder.
func (s *Server) Close() {
	s.Crash()
	_ = os.RemoveAll(s.dir)
}

func (s *Server) end(signal syscall.Signal) {
	if s.process != nil {
		_ = s.process.Process.Signal(signal) // it may have ended already
		_ = s.process.Wait()
		s.process = nil
	}
}
