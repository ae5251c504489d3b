package alerts

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"heatsink/internal/config/rules"
	"heatsink/internal/redis/dbkey"
	"heatsink/pusher"
)

func TestAnyNameStaysPlainText(t *testing.T) {
	for name, want := range map[string]string{
		"商品:*7*":                   "`商品:*7*`",
		"":                         `""`,
		"<!channel> @here &lt;":    "`\\x3c!channel\\x3e \\x40here \\x26lt;`",
		"a`b\\x60":                 "`a\\x60b\\x5cx60`",
		"\r\n\x1b\xff\u009b\u202e": "`\\x0d\\x0a\\x1b\\xff\\xc2\\x9b\\xe2\\x80\\xae`",
		strings.Repeat("é", 300):   "`" + strings.Repeat("é", maxShown) + "`…",
	} {
		expect(t, "quoted", quote(name), want)
	}
}

func TestAMessageHasItsFactsAsFieldsAndAsText(t *testing.T) {
	w := New(Config{
		Sidecar: "web1-x", Host: "web1", FleetName: "shop", Codec: func() rules.Codec { return rules.Java },
		Details: func(dbkey.Key) Details {
			return Details{&Command{"HGETALL", 0.91}, &Client{Name: "@all", Address: "10.0.0.7", Share: 0.6}, new(0.0)}
		},
	})
	body, err := json.Marshal(w.newMessage(pusher.Incident{
		ID: "1f", Key: dbkey.Key{DB: 2, Name: rules.Java.Key("cart")}, Shared: true, Threshold: 5000, Rate: 6100, Peak: 6100, Began: time.Unix(0, 0),
	}))
	expect(t, "error", err, nil)
	expect(t, "body", strings.ReplaceAll(string(body), "`", "'"),
		`{"text":"Hot key 'cart' in database 2: 6,100 accesses a second in fleet 'shop'; the threshold is 5,000. Main command: 'HGETALL' (91%). `+
			`Main client: '\\x40all' at '10.0.0.7' (60%). Kept off Redis: 0%. Incident 1f.","status":"started","incident":"1f",`+
			`"key":"cart","key_base64":"rO0ABXQABGNhcnQ=","db":2,"threshold":5000,"ops_per_sec":6100,"started_at":"1970-01-01T00:00:00Z",`+
			`"command":{"name":"HGETALL","share":0.91},"client":{"name":"@all","address":"10.0.0.7","share":0.6},"kept_off_redis":0,`+
			`"scope":"fleet","fleet":"shop","sidecar":"web1-x","host":"web1"}`)
}
