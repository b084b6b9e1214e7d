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

// showProgress keeps a status line on a terminal. The function that it returns
// clears the line, and prints the summary.
func showProgress(out io.Writer, terminal bool, stats func() stage.Stats) (end func()) {
	began := time.Now()
	status := func(s stage.Stats) string {
		return fmt.Sprintf("%d delivered, %d retries, %.1fs", s.Outcomes[hooks.Succeeded], s.Retries, time.Since(began).Seconds())
	}
	var ticks <-chan time.Time
	if terminal {
		ticks = time.Tick(200 * time.Millisecond)
	}
	const clearLine = "\r\x1b[K"
	done := make(chan struct{})
	go func() {
		for {
			select {
			case <-ticks:
				s := stats()
				fmt.Fprintf(out, "%s%s; %d running, %d waiting", clearLine, status(s), s.Running, s.Waiting)
			case <-done:
				return
			}
		}
	}()
	return func() {
		done <- struct{}{}
		if terminal {
			fmt.Fprint(out, clearLine)
		}
		fmt.Fprintln(out, status(stats()))
	}
}

func isTerminal(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

// printNextSteps prints the commands that deliver what this run did not.
func printNextSteps(o options, in *input, dead *deadLetters) {
	replay, carryOn := dead.regular && dead.saved > 0, !in.ended && in.name != ""
	if replay {
		fmt.Printf("To send the dead letters (%d) again:\n  %s\n", dead.saved,
			command(dead.before, "in", "replay", "dead")+" -replay "+quote(dead.file.Name()))
	}
	if carryOn {
		how := ""
		if in.name == "-" || !in.info.Mode().IsRegular() {
			how = ", give the same input to"
		}
		fmt.Printf("To carry on with the unread lines%s:\n  %s\n", how, command(max(in.lines, in.skip)))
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
