// Changefeed applies a short feed of row changes to a store that fails now and then.
//
// Events keep their order for each key, and a commit never passes one that is unfinished.
// A key whose event gave up is parked, so that its later events do not land over
// the gap. The part to copy is consume.go.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/retrypipe/retrypipe/stage"
)

func main() {
	events := feed(
		event{1, "order-1", "created"},
		event{2, "order-2", "created"},
		event{3, "order-1", "paid"},
		event{4, "order-2", "paid"},
		event{5, "order-1", "shipped"},
		event{6, "order-2", "shipped"},
		event{7, "order-3", "created"},
	)
	var mu sync.Mutex
	var committed int
	rows := map[string][]string{}
	err := consumer{
		apply: func(ctx context.Context, e event) error {
			switch {
			case e.offset == 1 && stage.AttemptNumber(ctx) < 3:
				return errors.New("the row is locked")
			case e.offset == 4:
				return errors.New("the payment is unknown")
			}
			mu.Lock()
			defer mu.Unlock()
			rows[e.key] = append(rows[e.key], e.change)
			return nil
		},
		park: func(e event, reason error) error {
			_, err := fmt.Printf("park %d (%s %s): %v\n", e.offset, e.key, e.change, reason)
			return err
		},
		commit: func(offset int) error {
			committed = offset
			return nil
		},
	}.consume(context.Background(), events)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("committed up to", committed)
	fmt.Println(rows)
}

func feed(events ...event) <-chan event {
	c := make(chan event, len(events))
	for _, e := range events {
		c <- e
	}
	close(c)
	return c
}
