// Package httpretry retries HTTP requests, in two ways. [Check] turns a response
// into the error for a stage's function to return, so that a request which waits
// holds no worker. [Transport] retries inside any http.Client, on the caller's
// goroutine. Use one or the other: together they multiply the attempts.
//
// Both retry the failures that waiting can fix, obey Retry-After, and keep the
// secrets of a request out of their errors. A [Rule] changes which statuses they
// retry. The full rules are in docs/http.md.
package httpretry
