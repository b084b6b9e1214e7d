package statuspage

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// maxBodyBytes is far more than the parameters of an action need.
const maxBodyBytes = 1 << 20

// refusal is an error of the request, not of a source.
type refusal struct {
	status int
	error
}

func refuse(status int, format string, args ...any) error {
	return refusal{status, fmt.Errorf(format, args...)}
}

// ServeHTTP shows the page for a GET, and carries out an action for a POST. With the
// parameter format=json, it answers in JSON.
func (p *Page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Cache-Control", "no-store")
	h.Set("Content-Security-Policy", contentSecurityPolicy())
	h.Set("Referrer-Policy", "same-origin")
	h.Set("X-Content-Type-Options", "nosniff")

	v := &view{Time: time.Now(), Actions: p.config.Actions}
	if err := p.serve(w, r, v); err != nil {
		refused := refusal{status: http.StatusInternalServerError}
		errors.As(err, &refused)
		v.Error = err.Error()
		v.write(w, refused.status)
	} else if r.Method != http.MethodPost {
		v.write(w, http.StatusOK)
	}
}

// serve fills in v, or for a POST writes the response, unless it returns an error.
func (p *Page) serve(w http.ResponseWriter, r *http.Request, v *view) error {
	if err := p.readRequest(w, r, v); err != nil {
		return err
	}
	v.Token = p.token
	entries := p.currentEntries()
	for _, e := range entries {
		v.Names = append(v.Names, e.name)
	}
	q := &v.Query
	if q.Source == "" && len(entries) == 1 {
		q.Source = entries[0].name
	}
	switch e := named(entries, q.Source); {
	case e == nil && q.Source != "":
		return refuse(http.StatusNotFound, "there is no source named %q", clip(q.Source, maxNameBytes))
	case q.Dead && (e == nil || !e.source.hasDeadLetters()):
		return refuse(http.StatusBadRequest, "only an outbox has dead letters; the parameter source must name one")
	case q.Action == nil && e == nil:
		p.show(r.Context(), v, entries...)
	case q.Action == nil:
		p.show(r.Context(), v, e)
	case e == nil:
		return refuse(http.StatusBadRequest, "the parameter source is missing; an action needs one")
	case !e.source.hasActions():
		return refuse(http.StatusBadRequest, "this source has no RetryWhere and CancelWhere, and so no actions")
	case r.Method != http.MethodPost:
		return p.confirm(r.Context(), v, e)
	default:
		return e.post(r.Context(), w, *q)
	}
	return nil
}

// post carries out an action, and answers with its result.
func (e *entry) post(ctx context.Context, w http.ResponseWriter, q query) error {
	n, err := e.act(ctx, q)
	if err == nil && q.JSON {
		writeJSON(w, http.StatusOK, map[string]int{"count": n})
	} else if err == nil {
		// http.Redirect would add the request's path, which is wrong behind a proxy or StripPrefix.
		w.Header().Set("Location", q.Link("done", q.Action.Name, "count", strconv.Itoa(n)))
		w.WriteHeader(http.StatusSeeOther)
	}
	return err
}

// readRequest sets v.Query, and refuses a request that may not be made at all.
func (p *Page) readRequest(w http.ResponseWriter, r *http.Request, v *view) error {
	post := r.Method == http.MethodPost
	if post && r.Body != nil {
		r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
	}
	formErr := r.ParseForm()
	r.Form.Del(tokenField)
	var queryErr error
	v.Query, queryErr = parseQuery(r.Form, post)

	switch {
	case !p.acceptsHost(r.Host):
		return refuse(http.StatusForbidden, "this page does not answer to the host %q; Config.Hosts must name it", clip(r.Host, maxNameBytes))
	case !post && r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD, POST")
		return refuse(http.StatusMethodNotAllowed, "the method must be GET, HEAD or POST")
	case (post || v.Query.Action != nil) && !p.config.Actions:
		return refuse(http.StatusForbidden, "this page is read-only; Config.Actions turns its actions on")
	case p.isCrossOrigin(r):
		return refuse(http.StatusForbidden, "an action must come from this page, not from another site")
	case formErr == nil && post && r.ContentLength != 0 && len(r.PostForm) == 0:
		// A filter in such a body would be ignored, and the action would choose every item.
		return refuse(http.StatusUnsupportedMediaType, "the body must be empty, or a URL-encoded form")
	case formErr != nil || queryErr != nil:
		return refusal{http.StatusBadRequest, cmp.Or(formErr, queryErr)}
	}
	return nil
}

// show scans the sources side by side, so that a request waits only once. The top of the
// page is always about the pending items, and a filter is tried on the dead letters too.
func (p *Page) show(ctx context.Context, v *view, entries ...*entry) {
	ctx, cancel := context.WithTimeout(ctx, maxScanWait)
	defer cancel()
	q := v.Query
	pending, dead := make([]*scan, len(entries)), make([]*scan, len(entries))
	for i, e := range entries {
		pending[i] = e.scans.get(e.source, q.filter, false)
		if q.Dead || (q.Narrows() && e.source.hasDeadLetters()) {
			dead[i] = e.scans.get(e.source, q.filter, true)
		}
	}
	v.Sources = make([]sourceReport, len(entries))
	for i, e := range entries {
		v.Sources[i] = p.report(e, q, pending[i].await(ctx), dead[i].await(ctx))
	}
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(value) // It fails only if the viewer has gone.
}
