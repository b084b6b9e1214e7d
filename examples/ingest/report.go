package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
)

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
