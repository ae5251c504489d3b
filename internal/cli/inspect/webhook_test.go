package inspect_test

import (
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestCheckJudgesTheWebhookWithoutShowingIt(t *testing.T) {
	const url = "http://127.0.0.1:1/s3cret"
	upstream := "upstream: " + redistest.Start(t).Addr
	out := check(t, load(t, upstream, "--notify", url), "ok the webhook's URL is well formed") +
		check(t, load(t, upstream, "--notify", url, "--alert-threshold", "0"), "warn the webhook gets nothing") +
		check(t, load(t, upstream, "--notify-file", rig.ConfigFile(t, "hooks/s3cret")), "FAIL --notify-file…want a URL")
	if strings.Contains(out, "s3cret") {
		t.Errorf("the URL is shown in:\n%s", out)
	}
}
