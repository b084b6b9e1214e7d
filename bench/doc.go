// Package bench holds the Go benchmarks of retrypipe, which use its exported API
// alone. Run them with
//
//	go test -bench . ./bench
//
// The comparisons with other libraries are in the module bench/peers.
package bench
