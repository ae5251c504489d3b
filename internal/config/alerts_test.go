package config

import (
	"strings"
	"testing"
)

const webhook = "https://u:s3cret@chat.example/hooks/s3cret?t=s3cret"

func TestAlertSettingsComeFromEverySourceAndTheURLIsNotShown(t *testing.T) {
	for _, in := range []input{
		{args: "--alert-threshold 0 --notify " + webhook},
		{env: env{"HEATSINK_ALERT_THRESHOLD": "0", "HEATSINK_NOTIFY": webhook + "\n"}},
		{file: "alert_threshold: 0\nnotify: ${HOOK}", env: env{"HOOK": webhook}},
	} {
		c := in.mustLoad(t)
		equal(t, c.Alerts, Alerts{Webhook: webhook})
		equal(t, c.Redacted(&c.Defaults)["notify"], redacted)
	}
	c := input{args: "--notify off", file: "notify: " + webhook}.mustLoad(t)
	equal(t, c.Alerts.Webhook, "")
	equal(t, c.Redacted(&c.Defaults)["notify"], "off")
}

func TestBadAlertSettingsAreNamedWithoutTheURL(t *testing.T) {
	for args, want := range map[string]string{
		"--alert-threshold -1":                 "--alert-threshold: want a whole number",
		"--alert-threshold 5k":                 "--alert-threshold: want a whole number",
		"--notify chat.example/s3cret":         "--notify: want a URL that starts with",
		"--notify redis://chat.example/s3cret": "--notify: want a URL that starts with",
		"--notify https:///s3cret":             "--notify: want a URL that starts with",
		"--notify https://h:s3cret/":           "--notify: the URL is malformed",
		"--notify https://h/s3cret%zz":         "--notify: the URL is malformed",
		"--notify https://h:99999/s3cret":      "--notify: the URL's port",
		"--notify-file " + webhook:             "--notify-file: want the name of a file",
		"--notify-file f --notify " + webhook:  "--notify-file: a URL is also given by --notify",
	} {
		if _, err := loadFlags(args); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v", args, err)
		}
	}
}
