package admin

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"heatsink/internal/redis/dbkey"
	"heatsink/proxy"

	"go.uber.org/goleak"
	"go.uber.org/zap"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fake is a Sidecar with room for two pins.
type fake struct {
	stopping bool
	problem  error
	status   Status
	stats    Stats
	nodes    []Node
	keys     []KeyReport
	pins     []Pin
	evicted  []dbkey.Key
	controls
	fleet
}

func (f *fake) Ready() bool       { return !f.stopping }
func (f *fake) Problem() error    { return f.problem }
func (f *fake) Status() Status    { return f.status }
func (f *fake) Stats() Stats      { return f.stats }
func (f *fake) Nodes() []Node     { return slices.Clone(f.nodes) }
func (f *fake) Keys() []KeyReport { return slices.Clone(f.keys) }
func (f *fake) Pins() []Pin       { return slices.Clone(f.pins) }

func (f *fake) Latencies() []proxy.Latency { return make([]proxy.Latency, 4) }

func (f *fake) Evict(keys []dbkey.Key) error {
	f.evicted = append(f.evicted, keys...)
	return f.failure
}

func (f *fake) Pin(key dbkey.Key, ttl time.Duration) error {
	if len(f.pins) == 2 {
		return errors.New("too many pins")
	}
	pin := Pin{Key: key}
	if ttl > 0 {
		pin.Expires = time.Now().Add(ttl)
	}
	f.pins = append(f.pins, pin)
	return nil
}

func (f *fake) Unpin(key dbkey.Key) (bool, error) {
	before := len(f.pins)
	f.pins = slices.DeleteFunc(f.pins, func(p Pin) bool { return p.Key == key })
	return len(f.pins) < before, f.failure
}

// fixed is the policy of a sidecar whose Redis asks for no login.
func fixed(token string) Policy {
	return Policy{Token: func() string { return token }, RedisNeedsLogin: func() bool { return false }}
}

// call hands h a request such as "GET /path" or "POST /path body", with headers
// such as "Host: x". Nothing goes over a network.
func call(h http.Handler, request string, headers ...string) *httptest.ResponseRecorder {
	method, rest, _ := strings.Cut(request, " ")
	target, body, _ := strings.Cut(rest, " ")
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	r.Host = "127.0.0.1:9380"
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded") // as curl -d does
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			r.Host = value
		} else {
			r.Header.Set(name, value)
		}
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

// expect checks a response's status and a part of its body, and that an error has the one shape.
func expect(t *testing.T, w *httptest.ResponseRecorder, status int, part string) {
	t.Helper()
	body := w.Body.String()
	if w.Code != status || !strings.Contains(body, part) {
		t.Errorf("got  %d %.500s\nwant %d with %s", w.Code, body, status, part)
	}
	if w.Code >= 400 && (!strings.HasPrefix(body, `{"error":"`) || w.Header().Get("Content-Type") != "application/json") {
		t.Errorf("not a JSON error: %s", body)
	}
	if w.Header().Get("X-Content-Type-Options") != "nosniff" {
		t.Error("nosniff is missing")
	}
}

func TestUnknownRoutesAndMethodsGetJSONErrors(t *testing.T) {
	h := Handler(&fake{}, fixed(""))
	expect(t, call(h, "GET /api/v1/nothing"), 404, "no such route")
	w := call(h, "PUT /api/v1/pins")
	expect(t, w, 405, "GET, POST, DELETE")
	if got := w.Header().Get("Allow"); got != "GET, POST, DELETE" {
		t.Errorf("Allow: %s", got)
	}
}

func TestAPathThatIsAlmostARouteIsNotRedirected(t *testing.T) {
	open, guarded := Handler(&fake{}, fixed("")), Handler(&fake{}, fixed("s3cret"))
	for _, path := range []string{"/assets", "//healthz", "/api/v1/", "/api/v1/status/", "/api//v1/status", "/api/./v1", "/healthz/../api/v1/status"} {
		expect(t, call(open, "GET "+path+"?x=1"), 404, "no such route")
		expect(t, call(guarded, "GET "+path), 401, "token")
	}
	expect(t, call(guarded, "POST /healthz"), 401, "token")
	expect(t, call(ProbeHandler(&fake{}), "POST /healthz"), 405, "takes GET")
}

func TestIndexListsTheRoutes(t *testing.T) {
	expect(t, call(Handler(&fake{}, fixed("")), "GET /api/v1"), 200, "DELETE /api/v1/pins")
}

func TestReadinessFollowsTheSidecarNotRedis(t *testing.T) {
	f := &fake{stats: Stats{UpstreamUp: false}}
	h := Handler(f, fixed(""))
	expect(t, call(h, "GET /readyz?verbose"), 200, "ok")
	expect(t, call(h, "HEAD /readyz"), 200, "")
	f.stopping = true
	expect(t, call(h, "GET /readyz"), 503, "not ready")
	f.stopping, f.problem = false, errors.New("a cluster with a password")
	expect(t, call(h, "GET /readyz"), 503, "not ready: a cluster with a password")
	expect(t, call(h, "GET /healthz"), 200, "ok")
}

func TestProbePortServesThreeRoutesToAnyone(t *testing.T) {
	h := ProbeHandler(&fake{})
	for _, r := range routes(&fake{}) {
		want := 404
		if slices.Contains([]string{"/healthz", "/readyz", "/metrics"}, r.path()) {
			want = 200
		}
		expect(t, call(h, r.method()+" "+r.path(), "Host: pod.example:9381"), want, "")
	}
}

func TestTokenGuardsAllButHealthReadinessAndThePage(t *testing.T) {
	h := Handler(&fake{}, fixed("s3cret"))
	for _, r := range append(routes(&fake{}), route{pattern: "GET /nothing"}) {
		want, path := 401, r.path()
		if path == "/healthz" || path == "/readyz" || path == "/" || path == "/assets/*" {
			want, path = 200, strings.Replace(path, "*", "main.js", 1)
		}
		for _, credentials := range []string{"", "Bearer ", "Bearer s3cre", "Bearer s3crets", "Basic s3cret", "s3cret"} {
			expect(t, call(h, r.method()+" "+path, "Authorization: "+credentials), want, "")
		}
	}
	expect(t, call(h, "GET /api/v1/pins", "Authorization: bearer s3cret", "Host: sidecar.example"), 200, "pins")
	if call(h, "GET /api/v1").Header().Get("WWW-Authenticate") == "" {
		t.Error("a 401 has no challenge")
	}
}

func TestANewTokenReplacesTheOldAtOnce(t *testing.T) {
	token := "old"
	h := Handler(&fake{}, Policy{Token: func() string { return token }})
	expect(t, call(h, "GET /api/v1", "Authorization: Bearer old"), 200, "")
	token = "new"
	expect(t, call(h, "GET /api/v1", "Authorization: Bearer old"), 401, "")
	expect(t, call(h, "GET /api/v1", "Authorization: Bearer new"), 200, "")
}

func TestForeignHostIsRefusedWithoutAToken(t *testing.T) {
	h := Handler(&fake{}, fixed(""))
	for host, want := range map[string]int{
		"localhost": 200, "LOCALHOST:1": 200, "127.0.0.2:1": 200, "[::1]": 200, "[::1]:1": 200,
		"other.example": 403, "localhost.example:1": 403, "127.0.0.1.example": 403, "192.0.2.1:1": 403, "": 403,
	} {
		expect(t, call(h, "GET /api/v1/hotkeys", "Host: "+host), want, "")
	}
}

func TestCrossOriginWritesAreRefused(t *testing.T) {
	for _, token := range []string{"", "s3cret"} {
		f := &fake{}
		h, auth := Handler(f, fixed(token)), "Authorization: Bearer "+token
		const evict = `POST /api/v1/evict {"keys": ["k"]}`
		for _, header := range []string{"Origin: https://other.example", "Origin: http://127.0.0.1:1", "Sec-Fetch-Site: cross-site"} {
			expect(t, call(h, evict, auth, header), 403, "cross-origin")
		}
		if f.evicted != nil {
			t.Errorf("a refused request evicted %v", f.evicted)
		}
		expect(t, call(h, evict, auth, "Origin: http://127.0.0.1:9380"), 200, "")
	}
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return ln
}

func TestServeAnswersUntilItsContextEnds(t *testing.T) {
	ln := listen(t)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	done := make(chan error, 1)
	go func() { done <- Serve(ctx, ln, Handler(&fake{}, fixed("")), zap.NewNop()) }()

	client := http.Client{Transport: &http.Transport{}}
	response, err := client.Get("http://" + ln.Addr().String() + "/healthz")
	if err != nil {
		t.Fatal(err)
	}
	if err := response.Body.Close(); err != nil || response.StatusCode != http.StatusOK {
		t.Errorf("got %s, %v", response.Status, err)
	}
	stop()
	if err := <-done; err != nil {
		t.Error(err)
	}
}

func TestServeReportsABrokenListener(t *testing.T) {
	ln := listen(t)
	ln.Close()
	if err := Serve(t.Context(), ln, Handler(&fake{}, fixed("")), zap.NewNop()); !errors.Is(err, net.ErrClosed) {
		t.Errorf("got %v", err)
	}
}
