package admin

import (
	"net/url"
	"strconv"
	"strings"
	"time"
)

// timeRange is whose traffic a request asks for, and of when.
type timeRange struct {
	scope        Scope
	since, until time.Time
	live         bool // neither end was given, so it is the last minute
}

func parseRange(query url.Values, now time.Time) (r timeRange, refused *refusal) {
	r = timeRange{scope: Scope(query.Get("scope")), until: now, live: !query.Has("since") && !query.Has("until")}
	if r.scope != "" && r.scope != ScopeLocal && r.scope != ScopeFleet {
		return r, badRequest("scope: want local or fleet")
	}
	if query.Has("until") {
		if r.until, refused = parseTime("until", query, now); refused != nil {
			return r, refused
		}
		if r.until.After(now) {
			r.until = now
		}
	}
	switch {
	case r.live:
		r.since = now.Add(-time.Minute)
	case !query.Has("since"):
		r.since = r.until.Add(-time.Hour)
	default:
		r.since, refused = parseTime("since", query, now)
	}
	if refused == nil && !r.since.Before(r.until) {
		refused = badRequest("since: want a duration such as 30m, 24h or 7d, or a time, that lies before until or the present")
	}
	return r, refused
}

// parseTime reads a time, or how long ago it was.
func parseTime(name string, query url.Values, now time.Time) (time.Time, *refusal) {
	text := query.Get(name)
	if at, err := time.Parse(time.RFC3339, strings.ReplaceAll(text, " ", "+")); err == nil { // a + in a query is a space
		return at, nil
	}
	ago, err := time.ParseDuration(text)
	if days, ok := strings.CutSuffix(text, "d"); ok {
		var n uint64
		n, err = strconv.ParseUint(days, 10, 16)
		ago = time.Duration(n) * 24 * time.Hour
	}
	if err != nil || ago < 0 {
		return now, badRequest("%s: want a duration such as 30m, 24h or 7d, or a time such as 2030-01-01T12:00:00Z", name)
	}
	return now.Add(-ago), nil
}
