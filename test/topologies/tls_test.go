package topologies_test

import (
	"crypto/tls"
	"os"
	"slices"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func upstreamTLS(certs *redistest.Certs, more ...string) []string {
	return slices.Concat([]string{
		"--upstream-tls-ca", certs.CA, "--upstream-tls-cert", certs.ClientCert, "--upstream-tls-key", certs.ClientKey,
	}, more)
}

// overwrite gives each first file of a pair the content of the second.
func overwrite(t *testing.T, pairs ...string) {
	t.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		content, err := os.ReadFile(pair[1])
		if err != nil {
			t.Fatal(err)
		}
		writeFile(t, pair[0], string(content))
	}
}

func (r *router) dialTLS(config *tls.Config) *redistest.Conn {
	r.T.Helper()
	c, err := redistest.TryDial(r.T, r.Addr, config)
	if err != nil {
		r.T.Fatal(err)
	}
	r.T.Cleanup(c.Close)
	return c
}

// admits reports whether a client with these settings, or nil for none, is served.
func (r *router) admits(config *tls.Config) bool {
	c, err := redistest.TryDial(r.T, r.Addr, config)
	if err != nil {
		return false
	}
	defer c.Close()
	reply, _ := c.TryDo("PING")
	return reply == rig.Pong
}

func TestTLSToRedisChecksBothSides(t *testing.T) {
	t.Parallel()
	certs, foreign := redistest.Certificates(t), redistest.Certificates(t)
	redis := redistest.Start(t, certs.Args()...)
	for _, tc := range []struct {
		name    string
		flags   []string
		refusal string // part of it, or "" if clients are served
	}{
		{"the dialled host", upstreamTLS(certs), ""},
		{"a server name", upstreamTLS(certs, "--upstream-tls-server-name", "localhost"), ""},
		{"another server name", upstreamTLS(certs, "--upstream-tls-server-name", "redis.invalid"), "not redis.invalid"},
		{"another authority", upstreamTLS(foreign), "unknown authority"},
		{"no client certificate", []string{"--upstream-tls-ca", certs.CA}, "cannot reach Redis"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r := start(t, "rediss://"+redis.Addr, tc.flags...)
			if tc.refusal != "" {
				if got := r.Dial().Read(); !strings.Contains(got, tc.refusal) {
					t.Fatalf("got %q, want %q in it", got, tc.refusal)
				}
				return
			}
			c := r.Client("SET k old")
			r.expectCached(c, "k", "old")
			redis.Must("SET", "k", "new")
			c.Await("GET k", rig.Bulk("new"))
		})
	}
}

func TestReshardUnderLoadOverTLS(t *testing.T) {
	t.Parallel()
	certs := redistest.Certificates(t)
	cluster := rig.Cluster(t, 2, 0, certs.Args()...).Cluster
	from, to := cluster.Servers[0], cluster.Servers[1]
	r := start(t, "rediss://"+cluster.Addr, upstreamTLS(certs)...)
	l := r.startLoad(tagOn(cluster, from), tagOn(cluster, to), flawless)

	slot := cluster.Slot(l.counter)
	cluster.BeginMove(slot, to)
	cluster.MoveKeys(slot, l.counter)
	l.advance()
	cluster.FinishMove(slot)
	l.advance()
	l.awaitHitsAndMerges()
	l.finish(to)
}

func TestSentinelsOverTLS(t *testing.T) {
	t.Parallel()
	certs := redistest.Certificates(t)
	sentinels := redistest.StartSentinels(t, redistest.Start(t, certs.Args()...), "main", 1, "")
	r := start(t, rig.SentinelURL("rediss", "", sentinels), upstreamTLS(certs)...)
	r.expectCached(r.Client("SET k v"), "k", "v")
}

func TestTLSFromClientsCarriesEveryPath(t *testing.T) {
	t.Parallel()
	certs := redistest.Certificates(t)
	r := start(t, redistest.Start(t).Addr, "--tls-cert", certs.ServerCert, "--tls-key", certs.ServerKey, "--tls-client-ca", certs.CA)
	anonymous, foreign := certs.ClientConfig(), certs.ClientConfig()
	anonymous.Certificates, foreign.Certificates = nil, redistest.Certificates(t).ClientConfig().Certificates
	for name, config := range map[string]*tls.Config{"no TLS": nil, "no certificate": anonymous, "a foreign certificate": foreign} {
		if r.admits(config) {
			t.Errorf("a client with %s was served", name)
		}
	}

	c := r.dialTLS(certs.ClientConfig())
	r.JoinLane(c)
	large := strings.Repeat("x", 2<<20)
	c.Run("SET k v", "SET large "+large)
	r.expectCached(c, "k", "v")

	// All of it is written, and the end announced, before any reply is read.
	const rounds = 2000
	c.SendPipeline(append(slices.Repeat([]string{"GET k", "INCR n"}, rounds), "GET large", "MULTI", "GET n", "EXEC")...)
	c.CloseWrite()
	for i := range rounds {
		c.ExpectNext(rig.Bulk("v"), rig.Integer(i+1))
	}
	c.ExpectNext(rig.Bulk(large), rig.OK, "+QUEUED", redistest.Encode("2000"))
	c.ExpectClosed()
}

func TestCertificateForClientsIsReadAgainOnReload(t *testing.T) {
	t.Parallel()
	old, next := redistest.Certificates(t), redistest.Certificates(t)
	r := start(t, redistest.Start(t).Addr, "--tls-cert", old.ServerCert, "--tls-key", old.ServerKey, "--tls-client-ca", old.CA)
	open := r.dialTLS(old.ClientConfig())
	open.Expect("PING", rig.Pong)

	overwrite(t, old.ServerCert, next.ServerCert)
	r.Reload()
	if r.Stats().ReloadsFailed != 1 || !r.admits(old.ClientConfig()) {
		t.Fatal("a certificate without its key did not leave the old pair in force")
	}

	overwrite(t, old.ServerKey, next.ServerKey, old.CA, next.CA)
	r.Reload()
	if r.admits(old.ClientConfig()) || !r.admits(next.ClientConfig()) {
		t.Error("new clients are not held to the new files")
	}
	open.Expect("PING", rig.Pong)
}

func TestCertificatesForRedisAreReadAgainOnReload(t *testing.T) {
	t.Parallel()
	right, used := redistest.Certificates(t), redistest.Certificates(t)
	r := start(t, "rediss://"+redistest.Start(t, right.Args()...).Addr, upstreamTLS(used)...)
	r.Dial().ExpectNext("-ERR heatsink cannot reach Redis")

	overwrite(t, used.CA, right.CA, used.ClientCert, right.ClientCert, used.ClientKey, right.ClientKey)
	r.Reload()
	r.awaitAnew("SET k v", rig.OK)
	r.expectCached(r.Client(), "k", "v")
}

func TestUpstreamPasswordFileIsReadAgainOnReload(t *testing.T) {
	t.Parallel()
	cluster := rig.Cluster(t, 2, 0).Cluster
	everywhere := func(command string) {
		for _, s := range cluster.Servers {
			s.Must(strings.Fields(command)...)
		}
	}
	everywhere("ACL SETUSER heatsink on >old +@all")
	file := secretFile(t, "old")
	r := start(t, "redis://heatsink:@"+cluster.Addr, "--upstream-password-file", file)
	r.Client()

	everywhere("ACL SETUSER heatsink resetpass >new")
	everywhere("CLIENT KILL USER heatsink")
	r.Eventually("the old password to fail", func() bool { return r.Logs.FilterMessage("cannot learn the topology").Len() > 0 })
	added := cluster.AddPrimary()
	everywhere("ACL SETUSER heatsink on >new +@all")
	cluster.MoveSlot(0, added)

	writeFile(t, file, "new")
	r.Reload()
	r.awaitPrimary(added.Addr) // no client is redirected there, so the sidecar has asked
}

func TestATLSClientIsToldOfMaxClients(t *testing.T) {
	t.Parallel()
	certs := redistest.Certificates(t)
	r := start(t, redistest.Start(t).Addr, "--tls-cert", certs.ServerCert, "--tls-key", certs.ServerKey, "--max-clients", "1")
	r.dialTLS(certs.ClientConfig()).Expect("PING", rig.Pong)
	r.Eventually("a second client to hear why it is refused", func() bool {
		reply, _ := r.dialTLS(certs.ClientConfig()).TryRead()
		return strings.HasPrefix(reply, "-ERR max number of clients")
	})
}
