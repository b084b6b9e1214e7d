package statuspage

import (
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// tokenField is the hidden field of the page's forms that holds Page.token.
const tokenField = "token"

// acceptsHost guards against DNS rebinding, in which another site points its own name at
// this server. No site can do that with localhost or an IP address.
func (p *Page) acceptsHost(host string) bool {
	name := hostName(host)
	if _, err := netip.ParseAddr(name); err == nil || name == "localhost" || strings.HasSuffix(name, ".localhost") {
		return true
	}
	return slices.ContainsFunc(p.config.Hosts, func(h string) bool { return hostName(h) == name })
}

// hostName returns the name in a host, a host with a port, or a URL.
func hostName(host string) string {
	u, err := url.Parse(host)
	if err != nil || u.Host == "" {
		u = &url.URL{Host: host}
	}
	return strings.TrimSuffix(strings.ToLower(u.Hostname()), ".")
}

// isCrossOrigin reports whether another site made a browser send a POST. Over plain HTTP
// a browser sends no Sec-Fetch-Site, and its Origin differs from a Host that a proxy has
// rewritten. The token, which no other site can read, then shows that the form is ours.
func (p *Page) isCrossOrigin(r *http.Request) bool {
	hasToken := subtle.ConstantTimeCompare([]byte(r.PostForm.Get(tokenField)), []byte(p.token)) == 1
	if hasToken && r.Header.Get("Sec-Fetch-Site") == "" {
		return false
	}
	return p.crossOrigin.Check(r) != nil
}
