package isolation

import (
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// scripted marks the reply that answer has Redis echo.
const scripted = "\x00scripted"

// answer returns a command whose reply, through rewrite, is exactly this one.
func answer(reply string) []string { return []string{"ECHO", scripted + reply} }

// rewrite makes a single server play another: it runs what change returns for each command.
// change is called from many goroutines.
func (w *world) rewrite(change func(args []string) []string) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	rig.Must(w, err)
	target := w.redis.Addr
	w.redis.Addr = listener.Addr().String()

	var running sync.WaitGroup
	w.Cleanup(func() { // after the sidecar's, which closes its connections
		listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for {
			from, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			to, err := net.Dial("tcp", target)
			if err != nil {
				from.Close()
				continue
			}
			sidecar, server := redistest.Accepted(w, from), redistest.Accepted(w, to.(*net.TCPConn))
			sidecar.Timeout, server.Timeout = 100*sidecar.Timeout, 100*server.Timeout // they may be idle
			running.Go(func() {
				pass(sidecar, server, func(command string) string { return redistest.Encode(change(redistest.Bulks(command))...) })
			})
			running.Go(func() { pass(server, sidecar, unwrapScripted) })
		}
	})
}

// noKeepAlive must be given to a sidecar behind rewrite, which reads nothing but arrays.
const noKeepAlive = "--keepalive=0"

func pass(from, to *redistest.Conn, change func(string) string) {
	defer to.Close()
	for {
		if frame, err := from.TryRead(); err != nil || to.TrySendRaw(change(frame)) != nil {
			return
		}
	}
}

func unwrapScripted(reply string) string {
	if _, inner, found := strings.Cut(reply, scripted); found {
		return strings.TrimSuffix(inner, "\r\n")
	}
	return reply
}

// origin is an HTTP service in which every row is 1000.
type origin struct {
	// flag gives a sidecar a load rule on views:<id>.
	flag    string
	queries atomic.Int64
	// gate holds up the answers while it is locked.
	gate sync.RWMutex
}

// origin starts one. Further rules follow the load rule.
func (w *world) origin(rules ...string) *origin {
	o := new(origin)
	service := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
		o.queries.Add(1)
		o.gate.RLock()
		defer o.gate.RUnlock()
		_, _ = out.Write([]byte("1000"))
	}))
	w.Cleanup(service.Close)
	o.flag = rig.Config(w, `origins: {shop: {url: "`+service.URL+`", timeout: 10s}}
rules: [{match: "views:<id>", load: {origin: shop, path: "/views/<id>"}}, `+strings.Join(rules, ", ")+"]")
	return o
}

// hold holds up the answers until release, or the end of the test.
func (o *origin) hold(w *world) (release func()) {
	o.gate.Lock()
	release = sync.OnceFunc(o.gate.Unlock)
	w.Cleanup(release)
	return release
}
