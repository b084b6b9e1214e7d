package httpretry

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"
)

// badLocation begins a client's error for a redirect to something that is no URL.
const badLocation = "failed to parse Location header"

// The standard library puts each URL in an error in Go's quotes.
var (
	quotedUser  = regexp.MustCompile(`("[\w+.-]*:(?://)?)[^"/?#]*@`)
	quotedQuery = regexp.MustCompile(`("(?:[^"\\?#]|\\.)*)[?#](?:[^"\\]|\\.)*"`)
	quoted      = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
)

// redactedError is cause with another text.
type redactedError struct {
	text  string
	cause error
}

func (e *redactedError) Error() string { return e.text }
func (e *redactedError) Unwrap() error { return e.cause }

// redact returns err without the user, query and fragment of any URL that it quotes.
func redact(err error) error {
	original := err.Error()
	// A parser's complaint quotes the piece that it choked on, which may be of the password.
	text, _, cut := strings.Cut(original, badLocation)
	if cut {
		text += badLocation
	}
	if unparsable(err) {
		text = quoted.ReplaceAllString(text, `"..."`)
	}
	text = quoted.ReplaceAllStringFunc(text, func(s string) string {
		return quotedUser.ReplaceAllString(quotedQuery.ReplaceAllString(s, `$1"`), "$1")
	})
	if text == original {
		return err
	}
	return &redactedError{text, err}
}

// shortestToken keeps scrub from garbling a text for the sake of "page=1".
const shortestToken = 6

// scrub hides, in a server's text, the password and the query of req and of the
// requests that were redirected to it.
func scrub(text string, req *http.Request) string {
	for req != nil && req.URL != nil {
		for _, secret := range secrets(req.URL) {
			if secret != "" {
				text = strings.ReplaceAll(text, secret, "***")
			}
		}
		if req.Response == nil {
			break
		}
		req = req.Response.Request
	}
	return text
}

func secrets(u *url.URL) []string {
	password, _ := u.User.Password()
	all := []string{u.RawQuery, password}
	for pair := range strings.SplitSeq(u.RawQuery, "&") {
		value := pair[strings.IndexByte(pair, '=')+1:]
		if len(value) >= shortestToken {
			decoded, _ := url.QueryUnescape(value)
			all = append(all, value, decoded)
		}
	}
	return all
}
