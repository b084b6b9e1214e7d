package main

import (
	"time"

	"github.com/benbjohnson/clock"
)

// speed makes an hour pass in a third of a millisecond. The clock overflows after 15 minutes.
const speed = 10_000_000

// fastClock is real time, sped up. It has the methods that retrypipe calls.
type fastClock struct {
	clock.Clock
	began time.Time
}

func (c fastClock) Now() time.Time                  { return c.began.Add(speed * time.Since(c.began)) }
func (c fastClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

func (c fastClock) AfterFunc(d time.Duration, f func()) *clock.Timer {
	return c.Clock.AfterFunc(d/speed, f)
}
