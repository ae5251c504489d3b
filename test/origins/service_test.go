package origins

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"heatsink/internal/testutil/redistest"
)

// service is an HTTP origin whose answers a test can hold up.
type service struct {
	*httptest.Server
	t        *testing.T
	requests atomic.Int64
	down     atomic.Bool

	mu     sync.Mutex
	titles map[int]string
	gates  map[string][]*gate // by path, for its next requests
}

// gate holds one answer, which has already been worked out.
type gate struct {
	t       *testing.T
	reached atomic.Bool
	open    func()
	opened  chan struct{}
}

func newService(t *testing.T) *service {
	s := &service{t: t, titles: map[int]string{}, gates: map[string][]*gate{}}
	s.Server = httptest.NewServer(s)
	t.Cleanup(s.Close)
	return s
}

func (s *service) set(id int, title string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.titles[id] = title; title == "" {
		delete(s.titles, id)
	}
}

// hold holds the next answer for a path that no earlier gate will.
func (s *service) hold(path string) *gate {
	g := &gate{t: s.t, opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	s.t.Cleanup(g.open)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gates[path] = append(s.gates[path], g)
	return g
}

func (g *gate) await() {
	g.t.Helper()
	redistest.Eventually(g.t, "the origin is asked", g.reached.Load)
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.requests.Add(1)
	status, body, g := s.answer(r.URL.Path)
	if g != nil {
		g.reached.Store(true)
		select {
		case <-g.opened:
		case <-r.Context().Done():
		}
	}
	w.WriteHeader(status)
	fmt.Fprint(w, body)
}

func (s *service) answer(path string) (status int, body string, g *gate) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if gates := s.gates[path]; len(gates) > 0 {
		g, s.gates[path] = gates[0], gates[1:]
	}
	kind, text, _ := strings.Cut(path[1:], "/")
	id, _ := strconv.Atoi(text)
	switch title := s.titles[id]; {
	case s.down.Load():
		return http.StatusServiceUnavailable, "", g
	case kind == "ids":
		var list strings.Builder
		for _, id := range slices.Sorted(maps.Keys(s.titles)) {
			fmt.Fprintln(&list, id)
		}
		return http.StatusOK, list.String(), g
	case title == "":
		return http.StatusNotFound, "", g
	case kind == "stats":
		return http.StatusOK, `{"views": 200, "likes": "7", "editor": null}`, g
	default:
		return http.StatusOK, title, g
	}
}
