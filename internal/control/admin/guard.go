package admin

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// TokenNeeded is what callers are told while Redis asks for a login and there is no token.
const TokenNeeded = "Redis asks for a password or certificate, so heatsink's admin API is closed until it has a token; " +
	"restart heatsink with --admin-token-file FILE, or with admin_token_file in its configuration file"

// Policy says who may use the admin port. Each request asks anew, so the answers may change.
type Policy struct {
	// Token returns what callers must present, or "" if the port is for this host only.
	Token func() string
	// RedisNeedsLogin reports whether Redis refuses to be read without a login. It is
	// called only while there is no token, and may wait for Redis briefly.
	RedisNeedsLogin func() bool
}

// guard keeps strangers off the admin port. A port with no token is on loopback,
// where there are two to fear: a web page in the operator's browser, and a user of
// the host who could not get key names from Redis itself.
type guard struct {
	Policy
	origins *http.CrossOriginProtection
}

func newGuard(policy Policy) *guard {
	return &guard{Policy: policy, origins: http.NewCrossOriginProtection()}
}

func (g *guard) check(r *http.Request, to access) *refusal {
	token := g.Token()
	switch {
	case token == "" && !isLoopback(r.Host):
		// A page that points its own name at 127.0.0.1 counts as same-origin,
		// but its requests still carry that name.
		return refuse(http.StatusForbidden, "the Host header must be localhost or a loopback address, unless --admin-token is set")
	case token != "" && (to == private || to == scrape) && !hasToken(r, token):
		return refuse(http.StatusUnauthorized, "missing or wrong token; send Authorization: Bearer <token>")
	case g.origins.Check(r) != nil:
		return refuse(http.StatusForbidden, "cross-origin writes are refused")
	case token == "" && to == private && g.RedisNeedsLogin():
		return refuse(http.StatusForbidden, TokenNeeded)
	}
	return nil
}

type guardKey struct{}

// admit is check, and returns the request in the form that stillAdmitted takes.
func (g *guard) admit(r *http.Request, to access) (*http.Request, *refusal) {
	return r.WithContext(context.WithValue(r.Context(), guardKey{}, g)), g.check(r, to)
}

// stillAdmitted reports whether a request to a private route would be let in again now.
func stillAdmitted(r *http.Request) bool {
	g, ok := r.Context().Value(guardKey{}).(*guard)
	return ok && g.check(r, private) == nil
}

// hasToken compares digests, so that its time does not give away even the length.
func hasToken(r *http.Request, token string) bool {
	scheme, sent, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	got, want := sha256.Sum256([]byte(strings.TrimSpace(sent))), sha256.Sum256([]byte(token))
	return strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

func isLoopback(hostHeader string) bool {
	host := (&url.URL{Host: hostHeader}).Hostname()
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}
