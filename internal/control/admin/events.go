package admin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"heatsink/internal/control/events"
	"heatsink/internal/control/insight"
	"heatsink/internal/redis/dbkey"
)

const (
	// maxStreams bounds the open event streams. Further ones are refused.
	maxStreams = 32
	// streamPulse is how often a quiet stream gets a comment, which keeps proxies
	// from closing it and finds a reader that has gone.
	streamPulse = 15 * time.Second
	// streamRecheck is how often the reader of a quiet stream has to pass the guard again.
	streamRecheck = time.Second
	// streamPatience is how long a reader may leave a write untaken.
	streamPatience = 10 * time.Second
)

type eventJSON struct {
	ID   uint64      `json:"id"`
	Time time.Time   `json:"time"`
	Kind events.Kind `json:"kind"`
	*insight.Name
	Detail string `json:"detail"`
}

func (a api) eventToJSON(e events.Event) eventJSON {
	j := eventJSON{ID: e.ID, Time: e.Time.UTC().Round(time.Millisecond), Kind: e.Kind, Detail: e.Detail}
	if e.HasKey {
		j.Name = new(insight.NameOf(dbkey.Key{DB: e.DB, Name: e.Key}, a.codec()))
	}
	return j
}

// parseLimit returns 0 if there is no limit.
func parseLimit(query url.Values) (int, *refusal) {
	limit, err := strconv.Atoi(query.Get("limit"))
	if query.Has("limit") && (err != nil || limit < 1) {
		return 0, badRequest("limit: want a whole number from 1")
	}
	return limit, nil
}

func (a api) events(w http.ResponseWriter, r *http.Request) *refusal {
	query := r.URL.Query()
	after, err := strconv.ParseUint(cmp.Or(r.Header.Get("Last-Event-ID"), query.Get("after"), "0"), 10, 64)
	if err != nil {
		return badRequest("after: want the id of an event")
	}
	limit, refused := parseLimit(query)
	if refused != nil {
		return refused
	}
	held, more := a.sidecar.Events().After(after)
	if limit > 0 {
		held = held[max(len(held)-limit, 0):]
	}
	if r.Method == http.MethodGet && strings.Contains(r.Header.Get("Accept"), "text/event-stream") {
		return a.stream(w, r, after, held, more)
	}
	listed := make([]eventJSON, len(held))
	for i, e := range held {
		listed[i] = a.eventToJSON(e)
	}
	return writeJSON(w, map[string][]eventJSON{"events": listed})
}

// stream sends the events that are held, and then each new one, until the reader
// goes or would now be refused, or the server stops.
func (a api) stream(w http.ResponseWriter, r *http.Request, after uint64, held []events.Event, more <-chan struct{}) *refusal {
	select {
	case a.streams <- struct{}{}:
		defer func() { <-a.streams }()
	default:
		return refuse(http.StatusServiceUnavailable, "too many event streams: at most %d can be open", maxStreams)
	}
	w.Header().Set("Content-Type", "text/event-stream")
	control, pulse := http.NewResponseController(w), time.Tick(streamPulse)
	for {
		// This replaces the server's limit, which is for a whole response.
		_ = control.SetWriteDeadline(time.Now().Add(streamPatience))
		if len(held) == 0 {
			fmt.Fprint(w, ":\n\n")
		}
		for _, e := range held {
			data, _ := json.Marshal(a.eventToJSON(e)) // has nothing that can fail
			fmt.Fprintf(w, "id: %d\ndata: %s\n\n", e.ID, data)
			after = e.ID
		}
		if control.Flush() != nil {
			return nil
		}
		// A deadline that has passed cannot be moved.
		_ = control.SetWriteDeadline(time.Now().Add(streamPulse + streamPatience))
		if !awaitTurn(r, more, pulse) {
			return nil
		}
		held, more = a.sidecar.Events().After(after)
	}
}

// awaitTurn waits until a stream has something to send, and reports whether it may.
func awaitTurn(r *http.Request, more <-chan struct{}, pulse <-chan time.Time) bool {
	for due := false; !due; {
		select {
		case <-more:
			due = true
		case <-pulse:
			due = true
		case <-time.After(streamRecheck):
		case <-r.Context().Done():
			return false
		}
		if !stillAdmitted(r) {
			return false
		}
	}
	return true
}
