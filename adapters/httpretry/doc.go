// Package httpretry retries HTTP requests, in two ways. [Check] turns a response
// into the error for a stage's function to return, so that a request which waits
// holds no worker. [Transport] retries inside any http.Client, on the caller's
// goroutine. Use one or the other: together they multiply the attempts.
//
// Both find the same failures worth a retry: the statuses 408, 425, 429, and 500
// and above but for 501 and 505; and any failure to get a response, unless it
// cannot heal, as with a bad certificate or an unsupported scheme.
//
// Both obey Retry-After. A date there is measured from the response's Date, so a
// wrong local clock changes nothing; a Transport whose policy has a Clock measures
// from that.
//
// The text of an error from this package has no user, password, query or fragment
// of a URL. The cause that errors.As finds, such as a *url.Error, is unchanged.
package httpretry
