package httpretry

import (
	"fmt"
	"net/http"
)

// checkRedirects returns an error if a redirect kept the request from being
// carried out: the client did not follow it, or followed it with a different request.
//
// A 303 is never such a redirect. It says that the request was handled, and where
// the result is (RFC 9110, section 15.4.4).
func checkRedirects(resp *http.Response) error {
	for next := resp.Request; next != nil && next.Response != nil; next = next.Response.Request {
		redirect := next.Response
		becomesGet := redirect.StatusCode == http.StatusMovedPermanently || redirect.StatusCode == http.StatusFound
		if becomesGet && redirect.Request != nil && !onlyFetches(redirect.Request) {
			status := newStatusError(redirect.Request, redirect)
			return fmt.Errorf("%w: the redirect turned the %s into a GET with no body; use the final address", status, status.Method)
		}
	}
	switch {
	case resp.StatusCode/100 != 3, resp.StatusCode == http.StatusSeeOther, resp.StatusCode == http.StatusNotModified:
		return nil
	case resp.Request != nil && onlyFetches(resp.Request) && resp.Header.Get("Location") != "":
		return nil // The client could have followed it, so the caller asked to see it.
	}
	return fmt.Errorf("%w: the redirect was not followed; use the final address", newStatusError(resp.Request, resp))
}

// onlyFetches reports whether req is a GET or a HEAD with no body.
func onlyFetches(req *http.Request) bool {
	return (req.Method == "" || req.Method == http.MethodGet || req.Method == http.MethodHead) && !hasBody(req)
}
