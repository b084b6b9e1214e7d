package natsretry

import "time"

// maxGroupWait is how long a group of suspects waits for the messages before it.
const maxGroupWait = 10 * time.Second

// suspectGroups separates a poison message from the others in a pipeline. Suspects enter
// in groups of 1, 2, 4 and so on, each once the one before is acknowledged. So each crash
// halves the messages ahead of the poison one, until it is the first to be delivered.
// One at a time would take a batch stage's Linger for each.
type suspectGroups struct {
	size, room int           // of the current group
	slow       int64         // the pipeline's users after the last wait, which are not waited for again
	left       chan struct{} // signals that a message has left the pipeline
}

// awaitGroup returns once a suspect may enter the pipeline, or the session has stopped.
func (f *feeder) awaitGroup() {
	g := &f.suspects
	if g.room == 0 {
		f.awaitUsers(max(g.slow, 1))
		g.size, g.slow = max(2*g.size, 1), f.users.Load()
		g.room = g.size
	}
	g.room--
}

func (f *feeder) awaitUsers(n int64) {
	timeout := time.After(maxGroupWait)
	for f.users.Load() > n {
		select {
		case <-f.suspects.left:
		case <-timeout:
			return
		case <-f.ctx.Done():
			return
		}
	}
}
