package admin

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// router lets a ServeMux choose an endpoint, but never answer: its own errors and
// redirects are not JSON, and would tell a caller without the token which routes exist.
// It follows that handlers read the URL, and get no PathValue.
type router struct {
	mux      *http.ServeMux
	notFound endpoint
}

// newRouter takes a nil guard for the probe port.
func newRouter(routes []route, g *guard) *router {
	mux := http.NewServeMux()
	methods := map[string][]string{} // by the pattern's path
	for _, r := range routes {
		serve := r.serve
		if r.access == private { // probers and scrapers add parameters of their own
			serve = onlyParams(r.params, serve)
		}
		mux.Handle(r.pattern, endpoint{g, r.access, serve})
		method, path, _ := strings.Cut(r.pattern, " ")
		methods[path] = append(methods[path], method)
	}
	for path, allowed := range methods { // a pattern with no method gets the other methods
		mux.Handle(path, endpoint{g, private, wrongMethod(strings.Join(allowed, ", "))})
	}
	return &router{mux, endpoint{g, private, noRoute}}
}

func (rt *router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// With its dots escaped, a path is matched as it was sent, and ".." leads nowhere.
	literal := &url.URL{Path: r.URL.Path, RawPath: strings.ReplaceAll(r.URL.EscapedPath(), ".", "%2E")}
	found, _ := rt.mux.Handler(&http.Request{Method: r.Method, URL: literal})
	if _, ours := found.(endpoint); !ours {
		found = rt.notFound
	}
	found.ServeHTTP(w, r)
}

// endpoint is a handler behind the access checks.
type endpoint struct {
	guard  *guard
	access access
	serve  handler
}

func (e endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	r.Body = http.MaxBytesReader(w, r.Body, maxBody)
	var refused *refusal
	if e.guard != nil {
		r, refused = e.guard.admit(r, e.access)
	}
	if refused == nil {
		refused = e.serve(w, r)
	}
	if refused != nil {
		refused.write(w)
	}
}

func noRoute(http.ResponseWriter, *http.Request) *refusal {
	return refuse(http.StatusNotFound, "no such route")
}

func wrongMethod(allowed string) handler {
	return func(w http.ResponseWriter, _ *http.Request) *refusal {
		w.Header().Set("Allow", allowed)
		return refuse(http.StatusMethodNotAllowed, "this route takes %s", allowed)
	}
}

// onlyParams refuses a query with something that serve would silently ignore.
func onlyParams(known []string, serve handler) handler {
	return func(w http.ResponseWriter, r *http.Request) *refusal {
		query, err := url.ParseQuery(r.URL.RawQuery)
		if err != nil {
			return badRequest("query: %v", err)
		}
		for name, values := range query {
			if !slices.Contains(known, name) {
				return badRequest("unknown parameter %q", name)
			}
			if len(values) > 1 {
				return badRequest("%s is given more than once", name)
			}
		}
		return serve(w, r)
	}
}
