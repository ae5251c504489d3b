package origin

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
)

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func get(t *testing.T, o *Origin, path, id string) (string, error) {
	body, err := o.Get(t.Context(), path, []string{"id"}, []string{id})
	return string(body), err
}

func TestACaptureStaysInItsSegment(t *testing.T) {
	o := open(t, configFor(t, serve(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RequestURI) })+"/v1/?token=t"))
	for id, want := range map[string]string{
		"7": "7", "a/b": "a%2Fb", "a?b#c": "a%3Fb%23c", "%2e%2e": "%252e%252e", "a b\r\n": "a%20b%0D%0A", "\xff": "%FF", "...": "...", "<id>": "%3Cid%3E",
	} {
		for path, prefix := range map[string]string{"/p/<id>/doc?full=1": "/p/", "/é/<id>/doc?full=1": "/%C3%A9/"} {
			body, err := get(t, o, path, id)
			is(t, err, nil)
			equal(t, body, "/v1"+prefix+want+"/doc?token=t&full=1")
		}
	}
	sent := o.Stats().Requests
	for _, id := range []string{".", "..", "../admin", "a/../../b", `..\admin`, "..;x"} {
		_, err := get(t, o, "/p/<id>/doc", id)
		is(t, err, ErrAbsent)
	}
	_, err := get(t, o, "/p/.<id>", ".")
	is(t, err, ErrAbsent)
	equal(t, o.Stats().Requests, sent)
}

func TestStatusesSizesAndRedirects(t *testing.T) {
	var strayed atomic.Bool
	elsewhere := serve(t, func(http.ResponseWriter, *http.Request) { strayed.Store(true) })
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		var n int
		if _, password, _ := r.BasicAuth(); password != "s3cret" {
			w.WriteHeader(http.StatusUnauthorized)
		} else if _, err := fmt.Sscanf(r.URL.Path, "/size/%d", &n); err == nil {
			fmt.Fprint(w, strings.Repeat("x", n))
		} else if _, err := fmt.Sscanf(r.URL.Path, "/status/%d", &n); err == nil {
			w.WriteHeader(n)
		} else if to := map[string]string{"/near": "http://" + r.Host + "/size/1", "/far": elsewhere, "/loop": "/loop"}[r.URL.Path]; to != "" {
			http.Redirect(w, r, to, http.StatusFound)
		}
	})
	o := open(t, configFor(t, strings.Replace(url, "//", "//u:s3cret@", 1)))
	for path, want := range map[string]error{
		"/size/100": nil, "/size/101": ErrRefused, "/status/404": ErrAbsent, "/status/410": ErrAbsent, "/status/403": ErrRefused,
		"/near": nil, "/far": ErrRefused, "/loop": ErrRefused,
	} {
		if _, err := get(t, o, path, ""); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", path, err, want)
		}
	}
	equal(t, strayed.Load(), false)
	is(t, o.Ping(t.Context()), nil)
	equal(t, open(t, configFor(t, url)).Ping(t.Context()).Error(), "origin shop: it answered 401 Unauthorized")

	for range tripAfter {
		_, err := get(t, o, "/status/503", "")
		equal(t, err.Error(), "origin shop: it answered 503 Service Unavailable")
	}
	equal(t, o.Stats().Up, false)
}

func TestOnlyMaxConnsOperationsRunAtOnce(t *testing.T) {
	var arrived atomic.Int32
	release := make(chan struct{})
	o := open(t, configFor(t, serve(t, func(http.ResponseWriter, *http.Request) {
		arrived.Add(1)
		<-release
	})))
	var callers sync.WaitGroup
	for range 6 {
		callers.Go(func() {
			_, err := get(t, o, "/", "")
			is(t, err, nil)
		})
	}
	redistest.Eventually(t, "two requests", func() bool { return arrived.Load() >= 2 })
	equal(t, o.Stats().Requests, 2)
	close(release)
	callers.Wait()
	equal(t, arrived.Load(), 6)
}

func TestAnOriginThatHangsTimesOutWithoutShowingItsOptions(t *testing.T) {
	cfg := configFor(t, serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })+"?token=s3cret")
	cfg.Timeout = 20 * time.Millisecond
	_, err := get(t, open(t, cfg), "/", "")
	is(t, err, ErrTimeout)

	cfg = configFor(t, serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })+"?token=s3cret")
	if _, err = get(t, open(t, cfg), "/", ""); err == nil || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("got %v", err)
	}
}

func TestAListReadsAlikeInEveryEncoding(t *testing.T) {
	for name, page := range map[string]string{
		"plain":    "1\né\n",
		"UTF-8":    "\xef\xbb\xbf1\r\né\r\n",
		"UTF-16LE": "\xff\xfe1\x00\r\x00\n\x00\xe9\x00",
		"UTF-16BE": "\xfe\xff\x001\x00\r\x00\n\x00\xe9",
	} {
		o := open(t, configFor(t, serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, page) })))
		got := []string{name}
		is(t, o.Lines(t.Context(), "/ids", func(id []string) error {
			got = append(got, id...)
			return nil
		}), nil)
		equal(t, got, []string{name, "1", "é"})
	}
}

func TestLinesListsIDs(t *testing.T) {
	o := open(t, configFor(t, serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "1\r\n\n2\tb\n3\xff") })))
	var got [][]string
	is(t, o.Lines(t.Context(), "/ids", func(id []string) error {
		got = append(got, id)
		return nil
	}), nil)
	equal(t, got, [][]string{{"1"}, {"2", "b"}, {"3\xff"}})
}
