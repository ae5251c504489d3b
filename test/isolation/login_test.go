package isolation

import (
	"fmt"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const (
	noAuth    = "-NOAUTH"
	wrongPass = "-WRONGPASS"
)

// worksOrIsDisconnected reports whether the client got the wanted reply. Any other is a failure.
func worksOrIsDisconnected(w *world, c *redistest.Conn, command, want string) bool {
	w.Helper()
	_ = c.TrySendRaw(redistest.Pipeline(command)) // the read tells
	reply, answered := c.ReadWithin(c.Timeout)
	if !answered || reply != "" && reply != want {
		w.Fatalf("%s: got %q, want %q or the connection closed", command, reply, want)
	}
	return reply != ""
}

// Killing the shared connections stands for the minute after which idle ones are closed.
func (w *world) closeSharedConnections(s *rig.Sidecar) {
	w.Helper()
	s.Eventually("the lanes are gone", func() bool { // one may still be opening
		for _, server := range w.redis.Servers {
			for line := range strings.Lines(redistest.Bulks(server.Must("CLIENT", "LIST"))[0]) {
				if strings.Contains(line, "name=heatsink-l") {
					server.Must("CLIENT", "KILL", "ID", strings.TrimPrefix(strings.Fields(line)[0], "id="))
				}
			}
		}
		return s.Traffic().Lanes == 0
	})
}

func TestAClientWhosePasswordWasReplacedWorksOrIsDisconnected(t *testing.T) {
	on(t, []setup{single, pooled, cluster}, func(w *world) {
		s := w.start(w.origin().flag, "--max-age=1h")
		for i, use := range [][2]string{
			{"GET " + w.keyOn(0, "k"), rig.Null},
			{"SET " + w.keyOn(1, "k") + " v", rig.OK},
			{"GET views:7", rig.Bulk("1000")},
			{"INCR views:8", rig.Integer(1001)},
			{"BLMOVE {q}1 {q}2 LEFT LEFT 0.01", "*-1\r\n"},
		} {
			user := fmt.Sprint("user", i)
			w.onEachServer("ACL SETUSER " + user + " on >old ~* &* +@all")
			c := s.Client("AUTH " + user + " old")
			w.onEachServer("ACL SETUSER " + user + " resetpass >new")
			w.closeSharedConnections(s)
			if !worksOrIsDisconnected(w, c, use[0], use[1]) {
				s.Dial().Expect("AUTH "+user+" new", rig.OK, use[0], use[1])
			}
		}
	})
}

func TestAClientWithAnExpiredTokenDoesNotSpoilTheLanesOfOthers(t *testing.T) {
	on(t, oneServer, func(w *world) {
		w.onEachServer("ACL SETUSER app on >first >second ~* &* +@all")
		s := w.start(rig.EasilyHot()...)
		valid, expired := s.Client("AUTH app first", "SET k v"), s.Client("AUTH app second")
		w.onEachServer("ACL SETUSER app <second")
		w.closeSharedConnections(s)

		worksOrIsDisconnected(w, expired, "GET k", rig.Bulk("v"))
		valid.Expect("GET k", rig.Bulk("v"))
		rig.Equal(w, s.Heat(valid, "GET", "k"), rig.Bulk("v"))
	})
}

func TestClientsOfOneUserShareACacheThoughEachHasItsOwnToken(t *testing.T) {
	const clients = 70 // more than max-scopes
	on(t, oneServer, func(w *world) {
		rights := "ACL SETUSER app on ~* &* +@all"
		for i := range clients {
			rights += fmt.Sprint(" >token", i)
		}
		w.onEachServer(rights)
		w.onEachServer("ACL SETUSER other on >token0 ~other:* +@all")
		s := w.start(rig.EasilyHot()...)
		s.Heat(s.Client("AUTH app token0", "SET hot v"), "GET", "hot")

		before := w.redis.Calls("get")
		for i := range clients {
			s.Dial().ExpectPipeline(fmt.Sprint("AUTH app token", i), rig.OK, "GET hot", rig.Bulk("v"))
		}
		rig.Between(w, w.redis.Calls("get")-before, 0, 1)
		rig.Between(w, len(w.connections("name=heatsink-lane")), 1, 2*len(w.redis.Servers))
		s.Dial().Expect("AUTH app token70", wrongPass, "AUTH other token0", rig.OK, "GET hot", "-NOPERM")
	})
}

func TestAClientThatNeverLoggedInIsLetInOnlyWhileRedisHasNoPassword(t *testing.T) {
	on(t, []setup{single, pooled, cluster}, func(w *world) {
		w.redis.Addr = "redis://own:secret@" + w.redis.Addr
		w.onEachServer("ACL SETUSER own on >secret ~* &* +@all")
		w.requirePassword("secret")
		s := w.start(rig.EasilyHot()...)
		c := s.Dial()
		c.Expect("GET k", noAuth)

		w.requirePassword("")
		c.Expect("SET k v", rig.OK)
		s.Heat(s.Client(), "GET", "k")
		for range 20 {
			c.Expect("GET k", rig.Bulk("v"))
		}

		w.requirePassword("secret")
		for _, use := range []string{"GET k", "SET k other", "GET k", "PING"} {
			if !worksOrIsDisconnected(w, c, use, "-NOAUTH Authentication required.\r\n") {
				c = s.Dial()
				break
			}
		}
		c.Expect("AUTH secret", rig.OK, "GET k", rig.Bulk("v"))
	})
}

func TestAClientThatConnectedBeforeAPasswordWasSetStaysIn(t *testing.T) {
	on(t, []setup{single}, func(w *world) {
		s := w.start(rig.EasilyHot()...)
		early := s.Client("SET k v")
		s.Heat(early, "GET", "k")
		w.requirePassword("secret")
		s.Dial().Expect("GET k", noAuth, "SET k other", noAuth)
		w.closeSharedConnections(s)
		early.Expect("GET k", rig.Bulk("v"), "SET k new", rig.OK, "GET k", rig.Bulk("new"))
	})
}
