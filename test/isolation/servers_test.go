package isolation

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"heatsink/internal/control/admin"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestOutsideWritesShowAtOnceOnAServerThatRefusesRedirect(t *testing.T) {
	on(t, oneServer, func(w *world) {
		w.rewrite(func(args []string) []string {
			if strings.EqualFold(args[0], "CLIENT") && slices.ContainsFunc(args, func(arg string) bool { return strings.EqualFold(arg, "REDIRECT") }) {
				return answer("-ERR REDIRECT is not supported\r\n")
			}
			return args
		})
		s := w.start(rig.EasilyHot(noKeepAlive)...)
		for _, protocol := range []string{"2", "3"} {
			c := s.Client("HELLO "+protocol, "SET k old")
			s.Heat(c, "GET", "k")
			w.redis.Ask("SET k new")
			c.Await("GET k", rig.Bulk("new"))
		}
		rig.Equal(w, s.Status().Tracking.State, admin.TrackingOn)
	})
}

func TestHotReadsAreCachedWhileRedisCannotSave(t *testing.T) {
	on(t, oneServer, func(w *world) {
		w.redis.Ask("SET k v")
		for _, server := range w.redis.Servers {
			failToSave(w, server)
		}
		s := w.redis.Start(rig.EasilyHot(w.poolFlag())...)
		c := s.Dial()
		rig.Equal(w, s.Heat(c, "GET", "k"), rig.Bulk("v"))
		c.Expect("SET k other", "-MISCONF", "PING", "-MISCONF", "GET k", rig.Bulk("v"))
		rig.Equal(w, s.Heat(s.Dial(), "GET", "k"), rig.Bulk("v"))
	})
}

func TestWithoutHelloTheCacheGoesOnMaxAgeAlone(t *testing.T) {
	on(t, extremes, func(w *world) {
		w.onEachServer("ACL SETUSER app on >secret ~* &* +@all")
		s := w.start(rig.EasilyHot(rig.Rules(w, `{match: brief, max_age: 200ms}`))...)
		for _, login := range []string{"PING", "AUTH app secret"} {
			c := s.Client(login, "SET k old", "SET brief old")
			c.Expect("HELLO 3", "-ERR unknown command")
			rig.Equal(w, s.Heat(c, "GET", "k"), rig.Bulk("old"))
			c.Expect("SET k new", rig.OK, "GET k", rig.Bulk("new"))

			s.Heat(c, "GET", "brief")
			w.redis.Ask("SET brief new")
			c.Await("GET brief", rig.Bulk("new"))
			c.Expect("CLIENT SETNAME mine", rig.OK, "MULTI", rig.OK, "GET k", rig.Queued, "EXEC", rig.Array(rig.Bulk("new")))
		}
		rig.Equal(w, s.Status().Tracking.State, admin.TrackingOff)
	}, "--rename-command", "HELLO", "")
}

// playModule gives the server BF.EXISTS key item and BF.ADD key item, on sets. It returns
// how often COMMAND INFO is asked about them.
func (w *world) playModule() (asked *atomic.Int64) {
	asked = new(atomic.Int64)
	commands := map[string]struct{ real, flag string }{"bf.exists": {"SISMEMBER", "readonly"}, "bf.add": {"SADD", "write"}}
	w.rewrite(func(args []string) []string {
		if c, known := commands[strings.ToLower(args[0])]; known {
			return append([]string{c.real}, args[1:]...)
		}
		name := strings.ToLower(args[len(args)-1])
		if c, known := commands[name]; known && strings.EqualFold(args[0], "COMMAND") {
			asked.Add(1)
			one := rig.Integer(1)
			return answer(rig.Array(rig.Array(rig.Bulk(name), rig.Integer(3), rig.Array("+"+c.flag+"\r\n", "+module\r\n"), one, one, one, rig.Array())))
		}
		return args
	})
	return asked
}

func TestTheArgumentsOfAModulesCommandAreNotKeys(t *testing.T) {
	on(t, oneServer, func(w *world) {
		asked, o := w.playModule(), w.origin(`{match: "limited:*", rate_limit: 1}`)
		s := w.start(rig.EasilyHot(o.flag, noKeepAlive)...)
		c, reader := s.Client("SET hot v"), s.Client()
		s.Heat(reader, "GET", "hot")
		for range 20 {
			c.Expect("BF.EXISTS filter views:7", rig.Integer(0), "bf.exists filter limited:1", rig.Integer(0), "BF.EXISTS filter hot", rig.Integer(0))
			expectHit(w, s, reader, "GET hot", rig.Bulk("v"))
		}
		c.Expect("BF.ADD filter views:7", rig.Integer(1), "BF.EXISTS filter views:7", rig.Integer(1))
		rig.Expect(w, "queries", o.queries.Load(), 0)
		rig.Expect(w, "COMMAND INFO", asked.Load(), 2)
		s.Eventually("the key is counted", func() bool { return s.Listed("filter").Hot })
		rig.Expect(w, "the argument is hot", s.Listed("views:7").Hot, false)
	})
}

func TestAModulesWriteInvalidatesItsKey(t *testing.T) {
	on(t, oneServer, func(w *world) {
		w.playModule()
		w.onEachServer("ACL SETUSER default -client") // so that no tracking hides a fault
		s := w.start(rig.EasilyHot(noKeepAlive)...)
		c, reader := s.Client("SADD filter a"), s.Client()
		s.Heat(reader, "SCARD", "filter")
		c.Expect("BF.ADD filter b", rig.Integer(1))
		reader.Expect("SCARD filter", rig.Integer(2))
	})
}

// To the sidecar, a renamed command is as new as a module's, and Redis describes it.
func TestACommandThatOnlyRedisKnowsIsRoutedByItsKey(t *testing.T) {
	on(t, []setup{cluster}, func(w *world) {
		o := w.origin()
		s := w.start(rig.EasilyHot(o.flag)...)
		c := s.Client()
		for i := range w.redis.Servers {
			key := w.keyOn(i, "filter")
			w.redis.Do("SADD", key, "views:7")
			for range 10 {
				c.Expect("BF.EXISTS "+key+" views:7", rig.Integer(1))
			}
			s.Eventually("the key is counted", func() bool { return s.Listed(key).Hot })
		}
		rig.Expect(w, "redirects", s.Traffic().Redirects, 0)
		rig.Expect(w, "queries", o.queries.Load(), 0)
	}, "--rename-command", "SISMEMBER", "BF.EXISTS")
}

func TestACommandThatNobodyKnowsLoadsNothingAndEndsNoHits(t *testing.T) {
	on(t, oneServer, func(w *world) {
		o := w.origin()
		s := w.start(rig.EasilyHot(o.flag)...)
		c, reader := s.Client("SET hot v"), s.Client()
		s.Heat(reader, "GET", "hot")
		before := w.redis.Calls("get")
		for range 20 {
			c.Expect("NO.SUCH views:7 hot", "-ERR unknown command")
			reader.Expect("GET hot", rig.Bulk("v"))
		}
		rig.Between(w, w.redis.Calls("get")-before, 0, 1) // a fill may have been under way
		rig.Expect(w, "queries", o.queries.Load(), 0)
	})
}

// failToSave makes a server refuse writes, and PING, with MISCONF.
func failToSave(w *world, server *redistest.Server) {
	w.Helper()
	dir := redistest.Bulks(server.Must("CONFIG", "GET", "dir"))[1]
	rig.Must(w, os.Mkdir(filepath.Join(dir, "dump.rdb"), 0o700))
	server.Must("CONFIG", "SET", "save", "3600 1")
	server.Must("BGSAVE")
	redistest.Eventually(w, "the save has failed", func() bool { return strings.HasPrefix(server.Do("PING"), "-MISCONF") })
}
