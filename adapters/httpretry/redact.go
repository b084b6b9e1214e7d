package httpretry

import (
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/retrypipe/retrypipe/internal/redact"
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

// withoutSecrets returns err without the user, query and fragment of any URL in its text.
func withoutSecrets(err error) error {
	if text := redact.Text(err); text != err.Error() {
		return &retold{text, err, os.IsTimeout(err)}
	}
	return err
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
