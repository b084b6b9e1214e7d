package httpretry

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/retrypipe/retrypipe/internal/redact"
)

// transientStatus reports whether the same request may get a better answer later.
func transientStatus(code int) bool {
	switch code {
	case http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests:
		return true
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported:
		return false
	}
	// RFC 9110, section 15: a client treats a code above 599 as a 5xx.
	return code >= http.StatusInternalServerError
}

// permanentTexts begin the errors that the standard library gives no type.
var permanentTexts = []string{
	"unsupported protocol scheme",
	"http: no Host in request URL",
	"http: nil Request.",
	"http: Request.RequestURI can't be set",
	"http: Request.ContentLength=",
	"http: ContentLength=",
	"net/http: invalid header",
	"net/http: invalid trailer",
	"net/http: invalid method",
	"net/http: can't write control character",
	"http: invalid Host header",
	"http2: request body larger than specified content length",
	"net/http: nil Context",
	redact.BadLocation,

	// Requests that HTTP/2 cannot carry.
	"http2: unsupported scheme",
	"http2: unencrypted HTTP/2 not enabled",
	"invalid Connection request header",
	"invalid Transfer-Encoding request header",
	"invalid Upgrade request header",
	"invalid HTTP header",
	"invalid HTTP trailer",
	"invalid Host header",
	"invalid Trailer key",
	"invalid request :path",
	"invalid :protocol header",
	"request header list larger than",

	// A SOCKS proxy that refuses our credentials, or the destination.
	"no acceptable authentication methods",
	"invalid username/password",
	"username/password authentication failed",
	"unknown error connection not allowed by ruleset",

	// TLS settings that are invalid, or that do not fit the server's.
	"tls: either ServerName or InsecureSkipVerify",
	"tls: invalid NextProtos",
	"tls: no supported",
	"tls: server selected unsupported",
	"tls: server chose an unconfigured cipher suite",
	"tls: failed to parse certificate",

	// The alerts of a server that refuses our certificate, host name, TLS version or ciphers.
	"tls: access denied",
	"tls: illegal parameter",
	"tls: insufficient security level",
	"tls: missing extension",
	"tls: no application protocol",
	"tls: no renegotiation",
	"tls: unrecognized name",
	"tls: unsupported extension",
	"tls: handshake failure",
	"tls: bad certificate",
	"tls: unsupported certificate",
	"tls: revoked certificate",
	"tls: expired certificate",
	"tls: unknown certificate",
	"tls: certificate required",
	"tls: protocol version not supported",
}

// isPermanent reports whether err, a failure to get a response, is caused by a wrong
// request or setting, which waiting will not fix. An unknown error counts as temporary.
func isPermanent(err error) bool {
	if errors.Is(err, http.ErrSchemeMismatch) || wraps[*tls.CertificateVerificationError](err) ||
		wraps[x509.UnknownAuthorityError](err) || wraps[x509.HostnameError](err) ||
		wraps[x509.CertificateInvalidError](err) || wraps[*net.AddrError](err) || redact.Unparsable(err) {
		return true
	}
	if e, ok := errors.AsType[tls.RecordHeaderError](err); ok && string(e.RecordHeader[:]) == "HTTP/" {
		return true // what a client turns into ErrSchemeMismatch
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	text := err.Error()
	return refusedByProxy(text) ||
		slices.ContainsFunc(permanentTexts, func(start string) bool { return strings.HasPrefix(text, start) })
}

// refusedByProxy reports whether text is a proxy's final refusal of a CONNECT.
// net/http drops the status code of that answer, and returns only its reason phrase.
func refusedByProxy(text string) bool {
	for code := http.StatusMultipleChoices; code <= http.StatusHTTPVersionNotSupported; code++ {
		if phrase := http.StatusText(code); phrase != "" && strings.EqualFold(text, phrase) {
			return !transientStatus(code)
		}
	}
	return ownRefusalPhrase.MatchString(text)
}

// ownRefusalPhrase matches the wordings that proxies use in place of the standard ones for 403 and 407.
var ownRefusalPhrase = regexp.MustCompile(`(?i)^(forbidden|access ?(denied|violation)|(proxy ?)?auth\w* ?(required|failed))`)

func wraps[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
