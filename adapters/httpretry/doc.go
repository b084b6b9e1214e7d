// Package httpretry retries HTTP requests, in two ways. [Check] turns a response
// into the error for a stage's function to return, so that a request which waits
// holds no worker. [Transport] retries inside any http.Client, on the caller's
// goroutine. Use one or the other: together they multiply the attempts.
//
// The rules for both are in docs/http.md: what is retried, how a [Rule] changes
// that, the time limits, and which secrets are kept out of errors.
package httpretry
