package admin

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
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
	First  time.Time `json:"first_hot_at"`
	Last   time.Time `json:"last_hot_at"`
	PeakAt time.Time `json:"peak_at,omitzero"`
	Times  int       `json:"times_hot"`
}

// keysFor returns the keys that scope, since and until ask for.
func (a api) keysFor(r *http.Request, query url.Values) (keys []KeyReport, refused *refusal) {
	asked, refused := parseRange(query, time.Now())
	var err error
	switch {
	case refused != nil:
		return nil, refused
	case !asked.live:
		keys, err = a.sidecar.PastKeys(r.Context(), asked.scope, asked.since, asked.until)
	case asked.scope == ScopeFleet:
		keys, err = a.sidecar.FleetKeys(r.Context())
	default:
		keys = a.sidecar.Keys()
	}
	return keys, fleetRefusal(err)
}

// fleetRefusal returns nil for a nil error.
func fleetRefusal(err error) *refusal {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrNoFleet):
		return badRequest("%v", err)
	}
	return refuse(http.StatusServiceUnavailable, "%v; scope=local does without the fleet", err)
}
