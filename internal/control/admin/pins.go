package admin

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"time"

	"heatsink/internal/config/rules"
	"heatsink/internal/control/insight"
	"heatsink/internal/redis/dbkey"
)

// Pin is a key made hot by hand.
type Pin struct {
	Key     dbkey.Key
	Expires time.Time // zero for never
}

// maxPinTTL keeps a pin's end well within what a clock can hold.
const maxPinTTL = 365 * 24 * time.Hour

type pinJSON struct {
	insight.Name
	Expires time.Time `json:"expires_at,omitzero"`
}

func (p Pin) toJSON(codec rules.Codec) pinJSON {
	return pinJSON{insight.NameOf(p.Key, codec), p.Expires.UTC().Round(time.Millisecond)}
}

func (a api) listPins(w http.ResponseWriter, _ *http.Request) *refusal {
	pins := a.sidecar.Pins()
	slices.SortFunc(pins, func(x, y Pin) int { return compareKeys(x.Key, y.Key) })
	listed := make([]pinJSON, len(pins))
	for i, p := range pins {
		listed[i] = p.toJSON(a.codec())
	}
	return writeJSON(w, map[string][]pinJSON{"pins": listed})
}

type pinRequest struct {
	keyJSON
	TTL string `json:"ttl"`
}

func (a api) pin(w http.ResponseWriter, r *http.Request) *refusal {
	var request pinRequest
	if refused := readJSON(r, &request); refused != nil {
		return refused
	}
	key, refused := request.toKey(a.sidecar.Rules())
	if refused != nil {
		return refused
	}
	pin := Pin{Key: key}
	var ttl time.Duration
	if request.TTL != "" {
		var err error
		if ttl, err = time.ParseDuration(request.TTL); err != nil || ttl <= 0 || ttl > maxPinTTL {
			return badRequest(`ttl: want a duration such as "10m", above 0 and up to a year; leave it out to pin until removed`)
		}
		pin.Expires = time.Now().Add(ttl)
	}
	warning, refused := a.lasting(w, a.sidecar.Pin(key, ttl), http.StatusConflict)
	if refused != nil {
		return refused
	}
	return writeJSON(w, struct {
		pinJSON
		warningJSON
	}{pin.toJSON(a.codec()), warning})
}

func (a api) unpin(w http.ResponseWriter, r *http.Request) *refusal {
	key, refused := a.keyToUnpin(r)
	if refused != nil {
		return refused
	}
	pinned, err := a.sidecar.Unpin(key)
	if !pinned {
		return refuse(http.StatusNotFound, "that key is not pinned in db %d", key.DB)
	}
	warning, refused := a.lasting(w, err, http.StatusConflict)
	if refused != nil {
		return refused
	}
	return writeJSON(w, struct {
		insight.Name
		warningJSON
	}{insight.NameOf(key, a.codec()), warning})
}

// keyToUnpin takes the body that made the pin, or the pin as it was listed, or,
// since some clients cannot send a body with DELETE, the query.
func (a api) keyToUnpin(r *http.Request) (dbkey.Key, *refusal) {
	var request struct {
		pinRequest
		Expires string `json:"expires_at"`
		warningJSON
	}
	query := r.URL.Query()
	if len(query) == 0 {
		if refused := readJSON(r, &request); refused != nil {
			return dbkey.Key{}, refused
		}
		return request.toKey(a.sidecar.Rules())
	}

	if r.ContentLength > 0 {
		return dbkey.Key{}, badRequest("name the key in the query or in the body, not both")
	}
	if query.Has("key") {
		request.Key = new(query.Get("key"))
	}
	if query.Has("key_base64") {
		request.Base64 = new(query.Get("key_base64"))
	}
	var err error
	if request.DB, err = strconv.Atoi(cmp.Or(query.Get("db"), "0")); err != nil {
		return dbkey.Key{}, badRequest("db: want a whole number")
	}
	return request.toKey(a.sidecar.Rules())
}
