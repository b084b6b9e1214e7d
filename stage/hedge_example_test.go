package stage_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/retrypipe/retrypipe/stage"
)

func ExampleHedge() {
	var calls atomic.Int32
	lookUp := func(ctx context.Context, name string) (string, error) {
		if calls.Add(1) == 1 { // The first call reaches a replica that hangs.
			<-ctx.Done()
			return "", ctx.Err()
		}
		return "the address of " + name, nil
	}

	hedged := stage.Hedge(lookUp, stage.Hedging{After: 20 * time.Millisecond})

	fmt.Println(hedged(context.Background(), "Ann"))
	// Output: the address of Ann <nil>
}
