package httpretry

import (
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
)

// badLocation begins a client's error for a redirect to something that is no URL.
const badLocation = "failed to parse Location header"

// The standard library puts each URL in an error in Go's quotes, whatever its
// form. A Base's own errors may have a bare one.
const quotedPattern = `"(?:[^"\\]|\\.)*"`

var (
	quoted      = regexp.MustCompile(quotedPattern)
	possibleURL = regexp.MustCompile(quotedPattern + `|://[^\s"]+`)
	userinfo    = regexp.MustCompile(`^([^/]*//|"[\w+.-]+:)[^/]*@`)
)

// retold is cause with another text. It has Timeout because url.Error and
// os.IsTimeout ask only the error that they hold, and unwrap nothing.
type retold struct {
	text    string
	cause   error
	timeout bool
}

func (e *retold) Error() string { return e.text }
func (e *retold) Unwrap() error { return e.cause }
func (e *retold) Timeout() bool { return e.timeout }

// redact returns err without the user, query and fragment of any URL in its text.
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
	text = possibleURL.ReplaceAllStringFunc(text, withoutSecrets)
	if text == original {
		return err
	}
	return &retold{text, err, os.IsTimeout(err)}
}

func withoutSecrets(address string) string {
	if end := strings.IndexAny(address, "?#"); end >= 0 {
		if address = address[:end]; strings.HasPrefix(address, `"`) {
			address += `"`
		}
	}
	return userinfo.ReplaceAllString(address, "$1")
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
