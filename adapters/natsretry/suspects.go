package natsretry

import (
	"context"
	"time"
)

// maxGroupWait is how long a group of suspects waits for the one before it.
const maxGroupWait = 10 * time.Second

// suspectGroups separates a poison message from the others. Suspects are let in by groups
// of 1, 2, 4 and so on, each once the one before is acknowledged. So each crash halves the
// messages ahead of the poison one, until it is the first to be delivered. One at a time
// would take a batch stage's Linger for each.
type suspectGroups struct {
	size     int
	released []chan struct{} // of each message in the current group
}

// admit returns once d may be worked on, or ctx has ended.
func (g *suspectGroups) admit(ctx context.Context, d *delivery) {
	if len(g.released) == g.size {
		ctx, cancel := context.WithTimeout(ctx, maxGroupWait)
		defer cancel()
		for _, released := range g.released {
			select {
			case <-released:
			case <-ctx.Done():
			}
		}
		g.size, g.released = max(2*g.size, 1), nil
	}
	g.released = append(g.released, d.released)
}
