package backend_test

import (
	"testing"

	"go.uber.org/goleak"

	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
	"heatsink/internal/testutil/peer"
)

const nothing = "*-1\r\n"

// pooled returns a Backend whose pool has one connection, in the state of a new client.
func pooled(t *testing.T) (*peer.Node, *fixture, *peer.Conn) {
	t.Helper()
	redis := peer.Single(t)
	f, done := start(t, redis, true), make(chan struct{})
	go func() {
		defer close(done)
		f.AskApart(session.Scope{}, []string{"TIME"})
	}()
	idle := redis.Expect("TIME").Reply(one)
	<-done
	return redis, f, idle.Conn
}

// pop has a client use a dedicated connection, which must first get replayed, and returns that.
func pop(redis *peer.Node, c *client, replayed ...string) *peer.Conn {
	c.t.Helper()
	sent := c.send("BLPOP q 1")
	for _, command := range replayed {
		redis.Expect(command).Reply(peer.OK)
	}
	own := redis.Expect("BLPOP q 1").Reply(nothing)
	c.expect(sent, nothing)
	return own.Conn
}

func with(db int, setting ...string) session.State {
	state := session.State{Scope: session.Scope{DB: db}}
	if setting != nil {
		state.Settings = state.Settings.With(resp.NewCommand(setting...).Args)
	}
	return state
}

func TestThePoolReplaysOnlyWhatDiffers(t *testing.T) {
	redis, f, idle := pooled(t)
	others := goleak.IgnoreCurrent()
	for i, step := range []struct {
		state    session.State
		replayed []string
	}{
		{with(3, "CLIENT", "SETNAME", "ann"), []string{"SELECT 3", "CLIENT SETNAME ann"}},
		{with(3, "CLIENT", "SETNAME", "ann"), nil},
		{with(3, "CLIENT", "SETNAME", "bob"), []string{"CLIENT SETNAME bob"}},
		{with(0), []string{"SELECT 0", "CLIENT SETNAME "}},
	} {
		if pop(redis, f.connect(step.state), step.replayed...) != idle {
			t.Fatalf("client %d got a new connection", i)
		}
		// A connection is back in the pool when the goroutine that read it has ended.
		peer.Await(t, "the connection's return", func() bool { return goleak.Find(others) == nil })
	}
}

func TestThePoolDoesNotLendAConnectionThatDoesNotFit(t *testing.T) {
	for name, tc := range map[string]struct {
		spoil    func(*peer.Conn)
		state    session.State
		replayed []string
	}{
		"closed by Redis":   {spoil: (*peer.Conn).Close},
		"with unread bytes": {spoil: func(c *peer.Conn) { c.Say("+stray\r\n") }},
		"of another user":   {state: session.State{Scope: session.Scope{LoggedIn: true, User: "ann", Password: "p"}}},
		"of another RESP":   {state: session.State{Scope: session.Scope{RESP3: true}}},
		"without NO-EVICT":  {state: with(0, "CLIENT", "NO-EVICT", "ON"), replayed: []string{"CLIENT NO-EVICT ON"}},
	} {
		t.Run(name, func(t *testing.T) {
			redis, f, idle := pooled(t)
			if tc.spoil != nil {
				tc.spoil(idle)
			}
			if pop(redis, f.connect(tc.state), tc.replayed...) == idle {
				t.Error("it was lent")
			}
		})
	}
}

func TestAConnectionThatIsLeftInUseIsClosedAndNotPooled(t *testing.T) {
	t.Run("blocked", func(t *testing.T) {
		redis, f, idle := pooled(t)
		c := f.connect(session.State{})
		c.send("BLPOP q 0")
		redis.Expect("BLPOP q 0")
		c.locked(c.conn.ReleaseIdle)
		c.locked(c.conn.Close)
		idle.ExpectClosed()
	})
	t.Run("in a transaction", func(t *testing.T) {
		redis, f, idle := pooled(t)
		c := f.connect(session.State{Multi: true})
		pop(redis, c)
		c.locked(c.conn.ReleaseIdle)
		c.locked(c.conn.Close)
		idle.ExpectClosed()
	})
}
