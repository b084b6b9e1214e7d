package sim

import "time"

// event is something that will happen to a call.
type event struct {
	call
	step step
}

// call is one attempt that is in flight.
type call struct {
	deadline time.Duration // when its client stops waiting
	client   int32         // or noClient, once the deadline has passed
	data     int32         // for the step's own use
}

const noClient = -1

type step uint8

const (
	arriving step = iota // the next client of the arrival stream numbered data
	calling              // the client starts an attempt
	answered             // the client learns how its attempt went
	timer                // a wait of the caller is over
	reading              // Contention's two requests reach the server
	writing
)
