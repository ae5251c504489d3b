package rig

import (
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
)

// AdminToken is sent with every call of the API. A sidecar needs it in its
// --admin-token-file if its Redis has a password.
const AdminToken = "sesame"

// Response is the answer to an HTTP request.
type Response struct {
	Status int
	Header http.Header
	Body   string
}

// Request sends one such as "PUT http://host/path body", with headers such as
// "If-Match: x". It sends no token of its own.
func Request(t testing.TB, line string, headers ...string) Response {
	t.Helper()
	method, rest, _ := strings.Cut(line, " ")
	url, body, _ := strings.Cut(rest, " ")
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	Must(t, err)
	request.Close = true // an idle connection would look like a leak
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	response, err := http.DefaultClient.Do(request)
	Must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	Must(t, err)
	return Response{response.StatusCode, response.Header, string(text)}
}

// Get returns the body at a URL, which must answer 200.
func Get(t testing.TB, url string, headers ...string) string {
	t.Helper()
	return Request(t, "GET "+url, headers...).ok(t, url)
}

func (r Response) ok(t testing.TB, request string) string {
	t.Helper()
	if r.Status != http.StatusOK {
		t.Fatalf("%s: %d %s", request, r.Status, r.Body)
	}
	return r.Body
}

// TryAPI sends a request such as "PUT /mode {...}" to /api/v1.
func (p Ports) TryAPI(line string, headers ...string) Response {
	p.T.Helper()
	line = strings.Replace(line, " ", " "+p.AdminURL+"/api/v1", 1)
	return Request(p.T, line, append([]string{"Authorization: Bearer " + AdminToken}, headers...)...)
}

// API is TryAPI for a request that must answer 200. It returns the body.
func (p Ports) API(line string) string {
	p.T.Helper()
	return p.TryAPI(line).ok(p.T, line)
}

// DecodeAPI is API, and decodes the body.
func (p Ports) DecodeAPI(line string, into any) {
	p.T.Helper()
	Must(p.T, json.Unmarshal([]byte(p.API(line)), into))
}

// Stat returns a figure among the stats of /api/v1/status.
func (p Ports) Stat(name string) int {
	p.T.Helper()
	var status struct{ Stats map[string]int }
	p.DecodeAPI("GET /status", &status)
	value, found := status.Stats[name]
	if !found {
		p.T.Fatalf("the status has no %s", name)
	}
	return value
}

// ListedKey is an entry of /api/v1/hotkeys.
type ListedKey struct {
	Key, Node, Source, Action, Reason string
	Hot                               bool
	Reads                             float64 `json:"reads_per_sec"`
	Times                             int     `json:"times_hot"`
	Kept                              float64 `json:"kept_off_redis"`
}

// Listed returns what /api/v1/hotkeys says of a key, or the zero value. query has
// parameters such as "scope=fleet".
func (p Ports) Listed(key string, query ...string) ListedKey {
	p.T.Helper()
	var list struct{ Keys []ListedKey }
	p.DecodeAPI("GET /hotkeys?"+strings.Join(query, "&"), &list)
	for _, k := range list.Keys {
		if k.Key == key {
			return k
		}
	}
	return ListedKey{}
}

// Metrics returns the text of /metrics.
func (p Ports) Metrics() string {
	p.T.Helper()
	return Get(p.T, p.AdminURL+"/metrics")
}

// Metric returns the value of a sample, which is named with its labels.
func (p Ports) Metric(sample string) float64 {
	p.T.Helper()
	_, rest, found := strings.Cut(p.Metrics(), "\n"+sample+" ")
	if !found {
		p.T.Fatalf("the metrics have no %s", sample)
	}
	text, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(text, 64)
	Must(p.T, err)
	return value
}
