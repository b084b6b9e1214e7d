package httpretry

import (
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/retrypipe/retrypipe/internal/redact"
)

// withoutSecrets returns err without the user, query and fragment of any URL in its text.
func withoutSecrets(err error) error {
	if text := redact.Text(err); text != err.Error() {
		return &textError{text, err, os.IsTimeout(err)}
	}
	return err
}

// shortestToken keeps a short value, such as the 1 of "page=1", from being hidden all over a text.
const shortestToken = 6

// secretsIn returns those of secrets that occur in text. The longest come first, because
// hiding a secret that is part of a longer one would leave the rest of that one showing.
func secretsIn(text string, secrets []string) (found []string) {
	for _, secret := range secrets {
		if secret != "" && strings.Contains(text, secret) {
			found = append(found, secret)
		}
	}
	slices.SortFunc(found, func(a, b string) int { return len(b) - len(a) })
	return found
}

// hide replaces each of secrets in a server's text.
func hide(text string, secrets []string) string {
	for _, secret := range secretsIn(text, secrets) {
		text = strings.ReplaceAll(text, secret, "***")
	}
	return text
}

// secretsOf returns the password, query and credentials of req, and of the requests that were redirected to it.
func secretsOf(req *http.Request) (secrets []string) {
	for req != nil && req.URL != nil {
		password, _ := req.URL.User.Password()
		secrets = append(secrets, req.URL.RawQuery, password)
		for pair := range strings.SplitSeq(req.URL.RawQuery, "&") {
			if value := pair[strings.IndexByte(pair, '=')+1:]; len(value) >= shortestToken {
				secrets = append(secrets, value)
				if decoded, _ := url.QueryUnescape(value); decoded != value {
					secrets = append(secrets, decoded)
				}
			}
		}
		secrets = append(secrets, credentials(req.Header)...)
		if req.Response == nil {
			break
		}
		req = req.Response.Request
	}
	return secrets
}

// credentials returns the tokens in a request's headers, without a scheme such as "Bearer" or a cookie's name.
func credentials(header http.Header) (tokens []string) {
	for name, values := range header {
		if !isCredential(name) {
			continue
		}
		for part := range strings.SplitSeq(strings.Join(values, ";"), ";") {
			part = strings.TrimRight(part, "= ")
			if token := part[strings.LastIndexAny(part, "= ")+1:]; len(token) >= shortestToken {
				tokens = append(tokens, token)
			}
		}
	}
	return tokens
}

// credentialSuffixes end the names of headers whose values are secret.
var credentialSuffixes = []string{
	"authorization", "authentication-info", "auth", "cookie", "cookie2", "token", "secret", "password", "session",
	"session-id", "signature", "api-key", "apikey", "access-key", "auth-key", "secret-key", "subscription-key",
}

func isCredential(name string) bool {
	return slices.ContainsFunc(credentialSuffixes, func(suffix string) bool {
		return len(name) >= len(suffix) && strings.EqualFold(name[len(name)-len(suffix):], suffix)
	})
}

// publicHeader returns a copy of a response's headers that is safe to log.
func publicHeader(header http.Header, secrets []string) http.Header {
	secrets = slices.DeleteFunc(secrets, func(secret string) bool { return len(secret) < shortestToken })
	if len(secrets) > 0 { // One search of all the values is quicker than one of each (BenchmarkFailure).
		all := make([]string, 0, len(header))
		for _, values := range header {
			all = append(all, values...)
		}
		secrets = secretsIn(strings.Join(all, "\n"), secrets)
	}
	public := header.Clone()
	for name, values := range public {
		if isCredential(name) {
			delete(public, name)
			continue
		}
		if strings.Contains(name, "Retry-After") {
			continue // It decides the wait, and its number may also be in the query.
		}
		for i, value := range values {
			if strings.HasSuffix(name, "Location") || name == "Link" || name == "Refresh" {
				value = redact.URL(value)
			}
			values[i] = hide(redact.String(value), secrets)
		}
	}
	return public
}
