package httpretry

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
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

// hopelessTexts begin the errors that the standard library gives no type.
var hopelessTexts = []string{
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
	redact.BadLocation,
	// The alerts of a server that refuses our certificate, TLS version or ciphers.
	"tls: handshake failure",
	"tls: bad certificate",
	"tls: unsupported certificate",
	"tls: revoked certificate",
	"tls: expired certificate",
	"tls: unknown certificate",
	"tls: certificate required",
	"tls: protocol version not supported",
}

// hopeless reports whether err, a failure to get a response, comes of a wrong
// request or setting, which waiting will not mend. An unknown error may heal.
func hopeless(err error) bool {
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
	return slices.ContainsFunc(hopelessTexts, func(start string) bool { return strings.HasPrefix(text, start) })
}

func wraps[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
