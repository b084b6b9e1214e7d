package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
	"github.com/retrypipe/retrypipe/stage"
)

// showProgress keeps a status line on a terminal; elsewhere it prints only when an outage
// begins or ends. The function that it returns clears the line, and prints the summary.
func showProgress(out io.Writer, terminal bool, stats func() stage.Stats) (end func()) {
	const clearLine = "\r\x1b[K"
	began, ticks, done := time.Now(), time.Tick(200*time.Millisecond), make(chan struct{})
	summary := func(s stage.Stats) string {
		return fmt.Sprintf("%d delivered, %d retries, %.1fs", s.Outcomes[hooks.Succeeded], s.Retries, time.Since(began).Seconds())
	}
	go func() {
		for wasDown := false; ; {
			select {
			case <-ticks:
			case <-done:
				return
			}
			s := stats()
			down := s.OpenBreakers > 0
			line := fmt.Sprintf("%s; %d running, %d waiting", summary(s), s.Running, s.Waiting)
			if down {
				line = fmt.Sprintf("%s; the endpoint is down: %v", summary(s), s.BreakerErr)
			}
			if terminal { // Wrapping is off while the line is drawn, or a long one could not be cleared.
				fmt.Fprint(out, clearLine, "\x1b[?7l", line, "\x1b[?7h")
			} else if wasDown != down {
				fmt.Fprintln(out, line)
			}
			wasDown = down
		}
	}()
	return func() {
		done <- struct{}{}
		if terminal {
			fmt.Fprint(out, clearLine)
		}
		fmt.Fprintln(out, summary(stats()))
	}
}

func isTerminal(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

// printNextSteps prints the commands that deliver what this run did not.
func printNextSteps(o options, in *input, dead *deadLetters, stopped bool) {
	replay, carryOn := dead.regular && dead.saved > 0, !in.ended.Load() && in.name != ""
	if replay {
		fmt.Printf("To send the dead letters (%d) again:\n  %s\n", dead.saved,
			command(dead.before, "in", "replay", "dead", "checkpoint")+" -replay "+quote(dead.file.Name()))
	}
	if o.checkpoint != "" {
		carryOn = stopped && (carryOn || in.last > 0) // but not for an input that was refused whole
	}
	if carryOn && o.checkpoint != "" {
		fmt.Printf("To carry on from the checkpoint:\n  %s\n", command(o.skip))
	} else if carryOn {
		how := ""
		if !in.isFile() {
			how = ", give the same input to"
		}
		fmt.Printf("To carry on with the unread lines%s:\n  %s\n", how, command(max(in.last, in.skip)))
	}
	if (replay || carryOn) && secret(o.url) {
		fmt.Println("First set INGEST_URL to the -url that you gave. It may hold a secret, so it is not shown.")
	}
}

// command returns this run's command for a POSIX shell, with another -skip and without some flags.
func command(skip int, without ...string) string {
	text := quote(os.Args[0])
	if build, ok := debug.ReadBuildInfo(); ok && strings.Contains(filepath.Dir(os.Args[0]), "go-build") {
		text = "go run " + build.Path // The binary of "go run" does not last.
	}
	flag.Visit(func(f *flag.Flag) {
		switch value := f.Value.String(); {
		case f.Name == "url" && secret(value):
			text += ` -url "$INGEST_URL"`
		case f.Name != "skip" && !slices.Contains(without, f.Name):
			text += " -" + f.Name + " " + quote(value)
		}
	})
	if skip > 0 {
		text += fmt.Sprint(" -skip ", skip)
	}
	return text
}

// secret reports whether url has a user, a query or a fragment.
func secret(url string) bool { return strings.ContainsAny(url, "@?#") }

var plainWord = regexp.MustCompile(`^[\w./:-]+$`)

func quote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
