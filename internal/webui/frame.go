package webui

import (
	"bytes"
	"cmp"
	"errors"
	"html/template"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/ops"
	"github.com/sinkworker/sinkworker/internal/query"
)

// frame is what surrounds every page.
type frame struct {
	Page, Title, Store string
	// Unchecked is what the page had to do without.
	Unchecked []query.Unchecked
	// Failure, if set, is shown instead of the page.
	Failure string
}

// request is one page in the making.
type request struct {
	frame
	view   *view
	params url.Values
	now    time.Time
}

// note records what an answer lacked. Pages are made of several, which may lack the same.
func (r *request) note(unchecked ...query.Unchecked) {
	for _, u := range unchecked {
		if !slices.ContainsFunc(r.Unchecked, func(known query.Unchecked) bool { return known.What == u.What }) {
			r.Unchecked = append(r.Unchecked, u)
		}
	}
}

// got reports whether err is nil, and otherwise notes what could not be checked. What is
// down has been noted already, for the whole page.
func (r *request) got(what string, err error) bool {
	if err != nil && !errors.As(err, new(downError)) {
		r.note(query.Unchecked{What: what, Why: err.Error()})
	}
	return err == nil
}

// halfBlind reports whether the page has had to do without the broker or the store.
func (r *request) halfBlind() bool {
	return slices.ContainsFunc(r.Unchecked, func(u query.Unchecked) bool { return u.What == query.TheBroker || u.What == query.TheStore })
}

// param returns a parameter without the spaces that come with pasting.
func (r *request) param(name string) string { return strings.TrimSpace(r.params.Get(name)) }

// with returns the page's own URL with one parameter changed, from the start of its list.
func (r *request) with(name, value string) string {
	params := maps.Clone(r.params)
	params.Del("page")
	params.Set(name, value)
	return link(r.Page, params)
}

// link returns the URL of a page, without the parameters that are empty.
func link(page string, params url.Values) string {
	maps.DeleteFunc(params, func(_ string, values []string) bool { return values[0] == "" })
	return strings.TrimSuffix(page+"?"+params.Encode(), "?")
}

var errNoPage = errors.New("the console has no such page")

// badRequestError is a mistake in a page's URL.
type badRequestError struct{ cause error }

func (e badRequestError) Error() string { return "this address has a mistake: " + e.cause.Error() }

// movedError sends the browser on to a relative URL.
type movedError string

func (e movedError) Error() string { return "the page is at " + string(e) }

// serve renders pages/name.html with what build returns.
func serve[Body any](s *source, name string, build func(*request) (Body, error)) http.Handler {
	page := template.Must(template.New("frame.html").Funcs(functions).ParseFS(files, "pages/frame.html", "pages/parts.html", "pages/"+name+".html"))
	return http.HandlerFunc(func(w http.ResponseWriter, asked *http.Request) {
		var r request
		var body Body
		var err error
		wanted := s.consult(asked.Context(), func(v *view, down []query.Unchecked) {
			r = request{frame{Page: name, Store: s.system.Sink.URI(), Unchecked: down}, v, asked.URL.Query(), time.Now()}
			body, err = build(&r)
		})
		if !wanted {
			return
		}
		if to, moved := errors.AsType[movedError](err); moved {
			w.Header().Set("Location", string(to)) // http.Redirect would make it absolute, and lose a proxy's prefix.
			w.WriteHeader(http.StatusFound)
			return
		}
		status := http.StatusOK
		if err != nil {
			r.Failure, status = err.Error(), statusOf(err)
		}
		r.Title = cmp.Or(r.Title, http.StatusText(status))
		var html bytes.Buffer
		if err := page.Execute(&html, struct {
			frame
			Body Body
		}{r.frame, body}); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.WriteHeader(status)
		_, _ = html.WriteTo(w) // The browser may have gone.
	})
}

func statusOf(err error) int {
	switch {
	case errors.As(err, new(badRequestError)):
		return http.StatusBadRequest
	case errors.Is(err, ops.ErrNoLetter), errors.Is(err, errNoRun), errors.Is(err, errNoPipeline), errors.Is(err, errNoPage):
		return http.StatusNotFound
	default:
		return http.StatusServiceUnavailable
	}
}
