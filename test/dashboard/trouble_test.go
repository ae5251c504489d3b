package dashboard

import (
	"context"
	"io"
	"regexp"
	"testing"

	"github.com/chromedp/chromedp"
	"go.uber.org/zap"

	"heatsink/internal/cli/demo"
	"heatsink/internal/config"
	"heatsink/internal/control/admin"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// inView is a script for whether the first element that matches is what is drawn at its own middle.
func inView(selector string) string {
	return `(e => (box => e.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)))(e.getBoundingClientRect()))(` + all(selector) + `[0])`
}

// occupy has a server answer BUSY until end is called.
func occupy(t *testing.T, server *redistest.Server) (end func()) {
	server.Must("CONFIG", "SET", "lua-time-limit", "10")
	redistest.Dial(t, server.Addr).Send("EVAL", "while true do end", "0")
	return func() { server.Must("SCRIPT", "KILL") }
}

func TestNothingIsGreenBesideTheAlertForABusyRedis(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := start(t, redis, rig.EasilyHot()...)
	s.Heat(s.Dial(), "GET", "k")
	p := open(t, s.AdminURL)
	p.do(chromedp.EmulateViewport(400, 500))
	p.sees("#headline", "Cached.")

	end := occupy(t, redis)
	p.sees("#alerts", "Redis is busy with a script.", redis.Addr, "BUSY")
	p.sees("#headline", "Redis is busy")
	p.sees(firstRow, "busy")
	p.sees("#checks li", "Redis", "busy")
	p.lacks("#board [data-tone=good]")
	p.until(`(scrollTo(0, document.body.scrollHeight), scrollY > 500) && ` + inView("#alerts .alert"))

	end()
	p.sees("#events li", "upstream", "is busy")
	p.sees("#events li", "upstream", "is up again")
	p.lacks("#alerts .alert")
}

func TestOnlyTheKeysOfAFailingNodeShowItsTrouble(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0, "--cluster-require-full-coverage", "no")
	s := rig.Start(t, cluster.Addr, rig.EasilyHot()...)
	failing := cluster.Servers[1]
	lost, kept := cluster.KeyOn(failing, "lost"), cluster.KeyOn(cluster.Servers[0], "kept")
	s.Heat(s.Dial(), "GET", lost)
	s.Heat(s.Dial(), "GET", kept)
	failing.Stop()
	p := open(t, s.AdminURL)
	p.sees("#alerts", "Part of the cluster is failing.", failing.Addr)
	p.sees("#checks li", "Redis", "partly down")
	p.sees("#nodes li", failing.Addr, "down")
	p.sees(keyRows, lost, "down")
	p.sees(keyRows, kept, "cached")
}

func TestASidecarThatIsOutOfTouchSaysThatItSwitchesItsFleet(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	relay := redistest.StartRelay(t, redis.Addr)
	there := start(t, redis, "--fleet", "shop")
	here := start(t, redis, "--fleet", "shop", "--fleet-url", "redis://"+relay.Addr)
	here.Eventually("it has joined", func() bool { return here.Mode() == admin.ModeActive })
	gone := redistest.Start(t)
	gone.Stop()
	relay.PointAt(gone.Addr)
	relay.Cut(redistest.All)

	p := open(t, here.AdminURL, "status of 503")
	p.sees("#alerts", "Out of touch", "at the whole fleet once it is back")
	p.press(".top", "Switch to observe…")
	p.sees("#mode-dialog", "Switch fleet shop (every sidecar) to observe?", "at every other sidecar once it is back in touch")
	p.press("#mode-dialog", "Switch to observe")
	p.sees("#notice", "the whole fleet gets it")
	relay.PointAt(redis.Addr)
	there.Eventually("the peer to observe", func() bool { return there.Mode() == admin.ModeObserve })
}

func TestTheDemoShowsNoErrorOfItsEmbeddedRedis(t *testing.T) {
	t.Parallel()
	flags := []string{"--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"}
	cfg, err := config.Load(flags, func(string) (string, bool) { return "", false })
	rig.Must(t, err)
	screen, out := io.Pipe()
	d, err := demo.New(cfg, zap.NewNop(), out)
	rig.Must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() { stopped <- d.Run(ctx) }()
	defer func() {
		stop()
		rig.Must(t, <-stopped)
	}()
	introduction := make([]byte, 4096)
	_, err = screen.Read(introduction)
	rig.Must(t, err)
	screen.Close()

	p := open(t, string(regexp.MustCompile(`http://[\d.:]+`).Find(introduction)))
	p.sees("#checks li", "Tracking", "This Redis does not announce writes.")
	p.sees("#checks li", "Redis", "up")
	raw := regexp.MustCompile(`.*(ERR|unknown|not supported).*`).FindString(p.text("body"))
	rig.Expect(t, "an error on the page", raw, "")
}
