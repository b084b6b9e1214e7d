// Package redact takes the secrets of URLs out of the text of errors.
package redact

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// BadLocation begins a client's error for a redirect to something that is no URL.
const BadLocation = "failed to parse Location header"

// The standard library puts each URL in an error in Go's quotes, whatever its
// form. Other errors may have a bare one.
const quotedPattern = `"(?:[^"\\]|\\.)*"`

var (
	quoted      = regexp.MustCompile(quotedPattern)
	possibleURL = regexp.MustCompile(quotedPattern + `|://[^\s"]+`)
	userinfo    = regexp.MustCompile(`^([^/]*//|"[\w+.-]+:)[^/]*@`)
)

// Text returns the text of err without the user, query and fragment of any URL in it.
func Text(err error) string {
	// The error of url.Parse quotes the part that it could not read, which may be part of the password.
	text, _, cut := strings.Cut(err.Error(), BadLocation)
	if cut {
		text += BadLocation
	}
	if Unparsable(err) {
		text = quoted.ReplaceAllString(text, `"..."`)
	}
	return String(text)
}

// String returns text without the user, query and fragment of any URL in it.
func String(text string) string {
	if !strings.ContainsAny(text, "?#@") {
		return text
	}
	return possibleURL.ReplaceAllStringFunc(text, URL)
}

// Unparsable reports whether err, or any error that it wraps, is from url.Parse.
func Unparsable(err error) bool {
	if e, ok := err.(*url.Error); ok && e.Op == "parse" { //nolint:errorlint // errors.As would find only the first.
		return true
	}
	switch e := err.(type) { //nolint:errorlint // This function does the unwrapping.
	case interface{ Unwrap() error }:
		return Unparsable(e.Unwrap())
	case interface{ Unwrap() []error }:
		return slices.ContainsFunc(e.Unwrap(), Unparsable)
	}
	return false
}

// URL returns an address, which may be relative or in quotes, without its user, query and fragment.
func URL(address string) string {
	if end := strings.IndexAny(address, "?#"); end >= 0 {
		if address = address[:end]; strings.HasPrefix(address, `"`) {
			address += `"`
		}
	}
	return userinfo.ReplaceAllString(address, "$1")
}
