// Package backend has the names of internal/backend that the simulator and the lab use.
package backend

import "github.com/retrypipe/retrypipe/internal/backend"

//nolint:revive // These are described in internal/backend.
type (
	Backend = backend.Backend
	Live    = backend.Live
	Params  = backend.Params
	Phase   = backend.Phase
	Reply   = backend.Reply
	Score   = backend.Score
	Server  = backend.Server
)

// These are described in internal/backend.
const (
	Served    = backend.Served
	TimedOut  = backend.TimedOut
	Unbounded = backend.Unbounded
)

// These are described in internal/backend.
var (
	Feed = backend.Feed
	Ten  = backend.Ten
)
