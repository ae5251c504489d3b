package admin

import (
	"strings"
	"testing"
)

func TestThePageIsServedUnderAStrictPolicy(t *testing.T) {
	w := call(Handler(&fake{}, fixed("s3cret")), "GET /")
	expect(t, w, 200, "<title>heatsink</title>")
	policy := w.Header().Get("Content-Security-Policy")
	for _, part := range []string{"default-src 'none'", "frame-ancestors 'none'", "trusted-types 'none'"} {
		if !strings.Contains(policy, part) {
			t.Errorf("the policy lacks %s: %s", part, policy)
		}
	}
	if strings.Contains(policy, "unsafe") || w.Header().Get("X-Frame-Options") != "DENY" {
		t.Errorf("headers: %v", w.Header())
	}
}

func TestAssetsLeadToNothingButThePagesFiles(t *testing.T) {
	h := Handler(&fake{}, fixed("s3cret"))
	expect(t, call(h, "GET /assets/uplot/LICENSE"), 200, "MIT License")
	for _, path := range []string{"/assets/", "/assets/uplot", "/assets/nothing.js", "/assets/../index.html", "/assets/../api/v1/status"} {
		expect(t, call(h, "GET "+path), 404, "no such file")
	}
	expect(t, call(h, "POST /assets/main.js"), 401, "")
	expect(t, call(Handler(&fake{}, fixed("")), "GET /", "Host: other.example"), 403, "Host")
}
