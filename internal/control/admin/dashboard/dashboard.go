// Package dashboard holds the web page of the admin port, as embedded files.
//
// The files are the same for every sidecar and tell nothing about one: the page
// gets all that it shows from the public API. So they need no token. Any
// goroutine may serve them.
package dashboard

import (
	"cmp"
	"embed"
	"net/http"
	"path"
	"strings"
)

//go:embed index.html assets/*.js assets/*.css assets/*.svg
//go:embed assets/uplot/*.js assets/uplot/*.css assets/uplot/LICENSE
var embedded embed.FS

// policy lets the page load its own files and call its own API, and nothing else.
// Keys come from strangers, so Trusted Types also shuts every way of turning a
// string into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Serve writes the page for the path "/", or else the file that the page knows by
// that path. It reports false, and writes nothing, if there is none.
func Serve(w http.ResponseWriter, urlPath string) bool {
	name := cmp.Or(strings.TrimPrefix(urlPath, "/"), "index.html")
	body, err := embedded.ReadFile(name)
	if err != nil {
		return false
	}
	header := w.Header()
	header.Set("Content-Type", contentType(name))
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Frame-Options", "DENY")
	header.Set("Referrer-Policy", "no-referrer")
	_, _ = w.Write(body) // fails only if the caller has gone
	return true
}

// contentType does without package mime, whose answers depend on the host's files.
func contentType(name string) string {
	switch path.Ext(name) {
	case ".html":
		return "text/html; charset=utf-8"
	case ".js":
		return "text/javascript; charset=utf-8"
	case ".css":
		return "text/css; charset=utf-8"
	case ".svg":
		return "image/svg+xml"
	}
	return "text/plain; charset=utf-8"
}
