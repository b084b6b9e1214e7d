// Autosave plays a short editing session against a server that fails now and then.
//
// Only the newest edit of a document is saved. Edits are held while offline and
// flushed on reconnect, and each document has a status line and a "retry now".
// The part to copy is saver.go; its test shows how to drive a clock.Mock.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/retrypipe/retrypipe/strategy"
)

func main() {
	if err := play(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func play(out io.Writer) error {
	var busy atomic.Bool
	save := func(_ context.Context, e edit) error {
		switch {
		case busy.Load():
			return errors.New("the server is busy")
		case e.doc == "handbook":
			return strategy.Permanent(errors.New("it is read-only"))
		}
		fmt.Fprintf(out, "  server: %s is now %q\n", e.doc, e.text)
		return nil
	}
	s, err := newSaver(clock.New(), save, func(e edit, err error) {
		fmt.Fprintf(out, "  error report: %s, version %d: %v\n", e.doc, e.version, err)
	})
	if err != nil {
		return err
	}
	step := func(title, doc string, act func()) {
		fmt.Fprintln(out, title)
		act()
		time.Sleep(100 * time.Millisecond) // The typist looks at the screen.
		fmt.Fprintf(out, "  [%s: %s]\n", doc, s.status(doc))
	}

	step("Type three words while offline", "notes", func() {
		s.offline()
		s.edit("notes", "milk")
		s.edit("notes", "milk, eggs")
		s.edit("notes", "milk, eggs, tea")
	})
	step("Reconnect", "notes", s.online)
	step("Type while the server is busy", "plan", func() {
		busy.Store(true)
		s.edit("plan", "ship it")
	})
	step(`Press "retry now"`, "plan", func() {
		busy.Store(false)
		s.retryNow("plan")
	})
	step("Type in a read-only document", "handbook", func() { s.edit("handbook", "no meetings") })
	for _, e := range s.close() {
		fmt.Fprintf(out, "Unsaved on exit: %s, %q\n", e.doc, e.text)
	}
	return nil
}
