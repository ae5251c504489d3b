package admin

import (
	"strings"
	"testing"
)

func behindLogin(token string) Policy {
	return Policy{Token: func() string { return token }, RedisNeedsLogin: func() bool { return true }}
}

func TestWithoutATokenRedissLoginClosesEveryPrivateRoute(t *testing.T) {
	h := Handler(&fake{}, behindLogin(""))
	for _, route := range routes(&fake{}) {
		status, part := 200, ""
		if strings.HasPrefix(route.path(), "/api/") {
			status, part = 403, "--admin-token-file"
		}
		request := route.method() + " " + strings.Replace(route.path(), "*", "main.js", 1)
		expect(t, call(h, request), status, part)
		expect(t, call(h, request, "Authorization: Bearer "), status, part)
	}
}

func TestATokenOpensTheAPIWhileRedisNeedsALogin(t *testing.T) {
	h := Handler(&fake{}, behindLogin("s3cret"))
	expect(t, call(h, "GET /api/v1/hotkeys"), 401, "token")
	expect(t, call(h, "GET /api/v1/hotkeys", "Authorization: Bearer s3cret"), 200, "keys")
}

func TestProbesAndScrapesAskRedisNothing(t *testing.T) {
	policy := fixed("")
	policy.RedisNeedsLogin = func() bool {
		t.Error("Redis was asked")
		return true
	}
	for _, path := range []string{"/", "/healthz", "/readyz", "/metrics"} {
		expect(t, call(Handler(&fake{}, policy), "GET "+path), 200, "")
	}
}
