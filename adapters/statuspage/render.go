package statuspage

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	_ "embed" // for the page's files
	"encoding/base64"
	"fmt"
	"html/template"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/retrypipe/retrypipe/hooks"
)

var (
	//go:embed assets/page.html
	pageHTML string
	//go:embed assets/list.html
	listHTML string
	//go:embed assets/page.css
	pageCSS string
	//go:embed assets/page.js
	pageJS string
)

// contentSecurityPolicy allows the page's own style and script, and nothing else.
var contentSecurityPolicy = sync.OnceValue(func() string {
	return fmt.Sprintf("default-src 'none'; style-src '%s'; script-src '%s'; img-src data:; connect-src 'self'; "+
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'", inlineHash(pageCSS), inlineHash(pageJS))
})

// inlineHash hashes a style or a script as a browser does, which first turns CRLF into LF.
func inlineHash(text string) string {
	sum := sha256.Sum256([]byte(strings.ReplaceAll(text, "\r\n", "\n")))
	return "sha256-" + base64.StdEncoding.EncodeToString(sum[:])
}

var pageTemplate = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{
		"style":  func() template.CSS { return template.CSS(pageCSS) },
		"script": func() template.JS { return template.JS(pageJS) },

		"text":     printable,
		"name":     func(name string) string { return printable(clip(name, maxNameBytes)) },
		"linkable": func(name string) bool { return name != "" && len(name) <= maxLinkBytes },
		"reason":   func(reason string) string { return cmp.Or(reasonLabels[reason], reason) },
		"health":   healthLabel,

		"number":   withCommas[int],
		"number64": withCommas[int64],
		"countOf":  countOf,
		"add":      func(a, b int) int { return a + b },

		"ago":   func(t time.Time) string { return shortDuration(time.Since(t)) },
		"until": dueText,
		"stale": func(t time.Time) bool { return time.Since(t) >= sampleEvery },
		"utc":   func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
	}).Parse(pageHTML + listHTML))
})

func (v *view) write(w http.ResponseWriter, status int) {
	if v.Query.JSON {
		writeJSON(w, status, v)
		return
	}
	var html bytes.Buffer
	if err := pageTemplate().Execute(&html, v); err != nil {
		http.Error(w, "statuspage: "+err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = html.WriteTo(w) // It fails only if the viewer has gone.
}

// Live reports whether the page keeps itself up to date. A confirmation must not.
func (v *view) Live() bool { return v.Error == "" && v.Confirm == nil }

// LinkTo returns the link to the whole of a source.
func (*view) LinkTo(source string) string { return query{Source: source}.Link() }

// Canceled returns how many items were canceled.
func (r sourceReport) Canceled() int64 { return r.Outcomes[hooks.Canceled] }

// Truncated reports whether more items match than the pages hold.
func (l listing) Truncated() bool { return l.Matched > maxOldest }
