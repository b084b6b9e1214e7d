package hooks

import (
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// These find the URLs that no *url.Error accounts for, such as one that a wrapper repeats in its own text.
var (
	urlUser  = regexp.MustCompile(`://[^\s"/?#]*@`)
	urlQuery = regexp.MustCompile(`(://[^\s"?#]*)[?#][^\s"]*`)
)

// redact returns err's text without the secret parts of its URLs.
func redact(err error) string {
	text := redactTree(err.Error(), err)
	if !strings.Contains(text, "://") {
		return text
	}
	return urlQuery.ReplaceAllString(urlUser.ReplaceAllString(text, "://"), "$1")
}

// redactTree rewrites what each *url.Error in err's tree put into text.
func redactTree(text string, err error) string {
	if e, ok := err.(*url.Error); ok { //nolint:errorlint // errors.As would find only the first
		text = redactURL(text, e)
	}
	switch e := err.(type) { //nolint:errorlint // this function does the unwrapping
	case interface{ Unwrap() error }:
		text = redactTree(text, e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, member := range e.Unwrap() {
			text = redactTree(text, member)
		}
	}
	return text
}

func redactURL(text string, e *url.Error) string {
	safe := "(invalid URL)"
	u, err := url.Parse(e.URL)
	if err == nil && u.Opaque == "" {
		safe = (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}).String()
	}
	if err != nil && e.Op == "parse" {
		// The parser's complaint quotes the part that it choked on, which may be a piece of the password.
		text = strings.ReplaceAll(text, e.Error(), "parse "+safe)
	}
	return strings.ReplaceAll(text, strconv.Quote(e.URL), strconv.Quote(safe))
}
