package admin

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"heatsink/internal/redis/dbkey"
)

func listed(t *testing.T, h http.Handler, query string) []string {
	t.Helper()
	var reply struct{ Keys []struct{ Key string } }
	if err := json.Unmarshal(call(h, "GET /api/v1/hotkeys"+query).Body.Bytes(), &reply); err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, k := range reply.Keys {
		names = append(names, k.Key)
	}
	return names
}

func TestHotKeysJSON(t *testing.T) {
	f := &fake{}
	h := Handler(f, fixed(""))
	expect(t, call(h, "GET /api/v1/hotkeys"), 200, `{"keys":[]}`)

	f.keys = []KeyReport{
		{Key: dbkey.Key{DB: 2, Name: "\xff<"}, Pinned: true, HitRatio: math.NaN(), Reason: "not read"},
		{
			Key: dbkey.Key{DB: 0, Name: "product:7"}, Node: "db:7000", Hot: true, Action: ActionCached,
			ReadsPerSec: 5210, WritesPerSec: 2, BytesPerSec: 1333760, HitRatio: 0.99900001, Kept: 0.98,
		},
	}
	expect(t, call(h, "GET /api/v1/hotkeys"), 200, `{"keys":[`+
		`{"key":"product:7","db":0,"node":"db:7000","hot":true,"source":"local","reads_per_sec":5210,"writes_per_sec":2,`+
		`"bytes_per_sec":1333760,"hit_ratio":0.999,"kept_off_redis":0.98,"action":"cached","reason":""},`+
		`{"key":"\ufffd<","key_base64":"/zw=","db":2,"node":"","hot":true,"source":"pin","reads_per_sec":0,"writes_per_sec":0,`+
		`"bytes_per_sec":0,"hit_ratio":0,"kept_off_redis":0,"action":"none","reason":"not read"}]}`)
}

func TestHotKeysComeBusiestFirst(t *testing.T) {
	h := Handler(&fake{keys: []KeyReport{
		{Key: dbkey.Key{Name: "big"}, BytesPerSec: 9},
		{Key: dbkey.Key{Name: "written"}, WritesPerSec: 5},
		{Key: dbkey.Key{Name: "read"}, ReadsPerSec: 6, Hot: true},
		{Key: dbkey.Key{Name: "both"}, ReadsPerSec: 4, WritesPerSec: 4},
	}}, fixed(""))
	for query, want := range map[string]string{
		"":                   "both read written big",
		"?by=ops&limit=99":   "both read written big",
		"?by=reads":          "read both big written",
		"?by=writes&limit=2": "written both",
		"?by=bytes&limit=1":  "big",
	} {
		if got := strings.Join(listed(t, h, query), " "); got != want {
			t.Errorf("%s: got %s, want %s", query, got, want)
		}
	}
}

func TestNoLimitListsEveryHotKeyAndTwentyOthers(t *testing.T) {
	f := &fake{keys: []KeyReport{{Key: dbkey.Key{Name: "pinned"}, Pinned: true}}}
	for i := range 30 {
		f.keys = append(f.keys,
			KeyReport{Key: dbkey.Key{Name: fmt.Sprint("hot", i)}, Hot: true, ReadsPerSec: 1},
			KeyReport{Key: dbkey.Key{Name: fmt.Sprint("other", i)}, ReadsPerSec: float64(100 - i)})
	}
	h := Handler(f, fixed(""))
	if got := listed(t, h, ""); len(got) != 51 || got[19] != "other19" || got[20] != "hot0" || got[50] != "pinned" {
		t.Errorf("got %v", got)
	}
	if got := listed(t, h, "?limit=25"); len(got) != 25 || got[24] != "other24" {
		t.Errorf("with a limit, got %v", got)
	}
}

func TestPinsAreAddedListedAndRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := Handler(&fake{}, fixed(""))
		const timed, binary = `{"key":"k","db":1,"expires_at":"2000-01-01T00:10:00Z"}`, `{"key":"\ufffd","key_base64":"/w==","db":0}`
		expect(t, call(h, `POST /api/v1/pins {"key": "k", "db": 1, "ttl": "10m"}`), 200, timed)
		expect(t, call(h, `POST /api/v1/pins {"key_base64": "/w=="}`), 200, binary)
		expect(t, call(h, `POST /api/v1/pins {"key": "third"}`), 409, "too many pins")
		expect(t, call(h, "GET /api/v1/pins"), 200, `{"pins":[`+binary+","+timed+"]}")

		expect(t, call(h, "DELETE /api/v1/pins?key=k"), 404, "not pinned in db 0")
		expect(t, call(h, "DELETE /api/v1/pins?key=k&db=1"), 200, "")
		expect(t, call(h, "DELETE /api/v1/pins "+binary), 200, "")
		expect(t, call(h, "GET /api/v1/pins"), 200, `{"pins":[]}`)
	})
}

func TestAListedPinCanBeSentBackToRemoveIt(t *testing.T) {
	h := Handler(&fake{}, fixed(""))
	pin := call(h, `POST /api/v1/pins {"key": "k", "ttl": "1h"}`).Body.String()
	expect(t, call(h, "DELETE /api/v1/pins "+pin), 200, "")
}

func TestTheEmptyKeyCanBePinned(t *testing.T) {
	h := Handler(&fake{}, fixed(""))
	expect(t, call(h, `POST /api/v1/pins {"key": ""}`), 200, `{"key":"","db":0}`)
	expect(t, call(h, "DELETE /api/v1/pins?key="), 200, "")
}

func TestEvictTakesTextAndBinaryKeys(t *testing.T) {
	f := &fake{}
	body := "\ufeff" + `{"keys": ["a", "a"], "keys_base64": ["/w=="], "db": 3}` + "\r\n"
	expect(t, call(Handler(f, fixed("")), "POST /api/v1/evict "+body), 200, `{"evicted":2}`)
	slices.SortFunc(f.evicted, compareKeys)
	if !slices.Equal(f.evicted, []dbkey.Key{{DB: 3, Name: "a"}, {DB: 3, Name: "\xff"}}) {
		t.Errorf("evicted %v", f.evicted)
	}
}

func TestBadRequestsAreExplainedAndChangeNothing(t *testing.T) {
	f := &fake{}
	h := Handler(f, fixed(""))
	for _, tc := range []struct{ request, want string }{
		{"GET /api/v1/hotkeys?by=size", "by: want ops"},
		{"GET /api/v1/hotkeys?limit=0", "limit: want"},
		{"GET /api/v1/hotkeys?limit=all", "limit: want"},
		{"GET /api/v1/hotkeys?limit=1&limit=2", "more than once"},
		{"GET /api/v1/hotkeys?sort=ops", "unknown parameter"},
		{"GET /api/v1/hotkeys?by=%zz", "query:"},
		{"POST /api/v1/pins", "must be a JSON object"},
		{`POST /api/v1/pins ["k"]`, "must be a JSON object"},
		{"POST /api/v1/pins key=k", "bad JSON"},
		{"POST /api/v1/pins {}", "the key is missing"},
		{"POST /api/v1/pins {\"key\": \"\xff\"}", "not UTF-8"},
		{`POST /api/v1/pins {"key": "k"} {}`, "goes on after"},
		{`POST /api/v1/pins {"key": "k", "tll": "1m"}`, `unknown field \"tll\"`},
		{`POST /api/v1/pins {"key": "k", "db": "1"}`, `"db: want a whole number, got string"`},
		{`POST /api/v1/pins {"key": "k", "db": -1}`, "db: want"},
		{`POST /api/v1/pins {"key": "k", "ttl": 60}`, "ttl: want a string"},
		{`POST /api/v1/pins {"key": "k", "ttl": "60"}`, "ttl: want a duration"},
		{`POST /api/v1/pins {"key": "k", "ttl": "0s"}`, "ttl: want a duration"},
		{"DELETE /api/v1/pins?db=1", "the key is missing"},
		{"DELETE /api/v1/pins?key=k&db=one", "db: want"},
		{`DELETE /api/v1/pins?db=1 {"key": "k"}`, "not both"},
		{`POST /api/v1/evict {"keys": []}`, "no keys"},
		{`POST /api/v1/evict {"keys": "k"}`, "keys: want a list"},
		{`POST /api/v1/evict {"keys": ["k", null]}`, "the key is missing"},
		{`POST /api/v1/evict {"keys": ["k"], "keys_base64": ["?"]}`, "base64"},
	} {
		expect(t, call(h, tc.request), 400, tc.want)
	}
	expect(t, call(h, `POST /api/v1/pins {"key": "`+strings.Repeat("k", maxBody)+`"}`), 413, "the body is over")
	if f.pins != nil || f.evicted != nil {
		t.Errorf("pinned %v and evicted %v", f.pins, f.evicted)
	}
}
