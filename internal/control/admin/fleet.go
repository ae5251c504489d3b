package admin

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"heatsink/pusher"
)

// ErrNoFleet is the answer to a question about the fleet of a lone sidecar.
var ErrNoFleet = errors.New("this sidecar is in no fleet; start it with --fleet NAME")

// FleetStatus is how the sidecar stands with its fleet.
type FleetStatus struct {
	Name      string `json:"name"`
	ID        string `json:"id"`
	Address   string `json:"address"` // of the fleet's Redis, without credentials
	Reachable bool   `json:"reachable"`
	Error     string `json:"error"`
	Peers     int    `json:"peers"`
	// AwaitingMode is true while the sidecar observes because it does not know the fleet's mode.
	AwaitingMode bool `json:"awaiting_mode"`
}

// Peer is a sidecar of the fleet.
type Peer struct {
	ID            string  `json:"id"`
	Self          bool    `json:"self"`
	SilentSeconds float64 `json:"silent_seconds"`
	pusher.Details
}

func (a api) peers(w http.ResponseWriter, r *http.Request) *refusal {
	peers, err := a.sidecar.Peers(r.Context())
	if err != nil {
		return refuse(http.StatusServiceUnavailable, "%v", err)
	}
	slices.SortFunc(peers, func(x, y Peer) int { return cmp.Compare(x.ID, y.ID) })
	for i := range peers {
		peers[i].CommandsPerSec, peers[i].HitRatio = round(peers[i].CommandsPerSec), round(peers[i].HitRatio)
		peers[i].SentPerSec = round(peers[i].SentPerSec)
	}
	return writeJSON(w, map[string][]Peer{"peers": append([]Peer{}, peers...)})
}

// Scope says whose keys are asked for. The zero value is the sidecar's own for
// the present, and both its own and the fleet's for the past.
type Scope string

// The scopes.
const (
	ScopeLocal Scope = "local"
	ScopeFleet Scope = "fleet"
)

// Past is when a key has been hot.
type Past struct {
	First time.Time `json:"first_hot_at"`
	Last  time.Time `json:"last_hot_at"`
	Times int       `json:"times_hot"`
}

// keysFor returns the keys that scope and since ask for.
func (a api) keysFor(r *http.Request, query url.Values) (keys []KeyReport, refused *refusal) {
	scope := Scope(query.Get("scope"))
	since, err := parseSince(query.Get("since"))
	switch {
	case scope != "" && scope != ScopeLocal && scope != ScopeFleet:
		return nil, badRequest("scope: want local or fleet")
	case query.Has("since") && (err != nil || since <= 0):
		return nil, badRequest("since: want a duration such as 30m, 24h or 7d")
	case query.Has("since"):
		keys, err = a.sidecar.PastKeys(r.Context(), scope, since)
	case scope == ScopeFleet:
		keys, err = a.sidecar.FleetKeys(r.Context())
	default:
		return a.sidecar.Keys(), nil
	}
	if errors.Is(err, ErrNoFleet) {
		return nil, badRequest("%v", err)
	}
	if err != nil {
		return nil, refuse(http.StatusServiceUnavailable, "%v; scope=local does without the fleet", err)
	}
	return keys, nil
}

func parseSince(text string) (time.Duration, error) {
	if days, ok := strings.CutSuffix(text, "d"); ok {
		n, err := strconv.ParseUint(days, 10, 16)
		return time.Duration(n) * 24 * time.Hour, err
	}
	return time.ParseDuration(text)
}
