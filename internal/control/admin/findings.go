package admin

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

	"heatsink/internal/config/rules"
	"heatsink/internal/control/advice"
	"heatsink/internal/control/insight"
	"heatsink/internal/redis/dbkey"
)

const (
	// maxListing bounds the lists that are held at once, since one can take tens of megabytes. Further
	// requests wait. A caller gets listingTime to take its list, so that it cannot keep the others out.
	maxListing  = 2
	listingTime = 10 * time.Second

	// defaultListed is how many families or big keys are listed when no limit is given.
	defaultListed = 50
)

func (a api) inTurn(serve handler) handler {
	return func(w http.ResponseWriter, r *http.Request) *refusal {
		select {
		case a.listing <- struct{}{}:
			defer func() { <-a.listing }()
		case <-r.Context().Done():
			return refuse(http.StatusServiceUnavailable, "the request ended while it waited for its turn")
		}
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(listingTime))
		return serve(w, r)
	}
}

// findings adds to f the traffic that a request asks for, and returns the limit of its list.
func (a api) findings(r *http.Request, f *insight.Findings) (limit int, refused *refusal) {
	limit, badLimit := parseLimit(r.URL.Query())
	asked, badRange := parseRange(r.URL.Query(), time.Now())
	if refused = cmp.Or(badLimit, badRange); refused != nil {
		return 0, refused
	}
	f.Since, f.Until, f.Live = asked.since.Unix(), asked.until.Unix(), asked.live
	return cmp.Or(limit, defaultListed), fleetRefusal(a.sidecar.Findings(r.Context(), asked.scope, f))
}

func (a api) adviser() advice.Adviser {
	return advice.Adviser{Rules: a.sidecar.Rules(), Observing: a.sidecar.Mode() == ModeObserve}
}

func (a api) key(w http.ResponseWriter, r *http.Request) *refusal {
	query, adviser := r.URL.Query(), a.adviser()
	var named keyJSON
	var err error
	if query.Has("name") {
		named.Key = new(query.Get("name"))
	}
	if query.Has("name_base64") {
		named.Base64 = new(query.Get("name_base64"))
	}
	if named.Key == nil && named.Base64 == nil {
		return badRequest("the key is missing; give name or name_base64")
	}
	if named.DB, err = strconv.Atoi(cmp.Or(query.Get("db"), "0")); err != nil {
		named.DB = -1
	}
	key, refused := named.toKey(adviser.Rules)
	if refused != nil {
		return refused
	}
	f, refused := a.focusOn(r, key)
	if refused == nil && f.Focused().Total.Accesses == 0 && named.Base64 == nil && f.HasJavaKeys() { // families show those by their text
		if java, _ := a.focusOn(r, dbkey.Key{DB: key.DB, Name: rules.Java.Key(key.Name)}); java.Focused().Total.Accesses > 0 {
			f = java
		}
	}
	if refused != nil {
		return refused
	}
	key = *f.Focus
	report := f.KeyReport(key, f.Focused(), adviser.Rules.Codec())
	report.Advice = adviser.For(key, f.Focused(), &f.Summary)
	return writeJSON(w, report)
}

func (a api) focusOn(r *http.Request, key dbkey.Key) (*insight.Findings, *refusal) {
	f := &insight.Findings{Focus: new(insight.KeyOf(key.DB, []byte(key.Name))), NoKeys: true}
	_, refused := a.findings(r, f)
	return f, refused
}

func (a api) families(w http.ResponseWriter, r *http.Request) *refusal {
	f := &insight.Findings{NoKeys: true}
	limit, refused := a.findings(r, f)
	if refused != nil {
		return refused
	}
	return writeJSON(w, map[string][]insight.FamilyReport{"families": f.FamilyReports(limit)})
}

func (a api) bigKeys(w http.ResponseWriter, r *http.Request) *refusal {
	f := &insight.Findings{NoKeys: true}
	limit, refused := a.findings(r, f)
	if refused != nil {
		return refused
	}
	return writeJSON(w, map[string][]insight.BigReport{"keys": f.BigReports(limit, a.codec())})
}

func (a api) timeline(w http.ResponseWriter, r *http.Request) *refusal {
	f := &insight.Findings{NoKeys: true}
	if _, refused := a.findings(r, f); refused != nil {
		return refused
	}
	return writeJSON(w, map[string][]insight.PointReport{"timeline": f.Timeline(a.codec())})
}

func (a api) advice(w http.ResponseWriter, r *http.Request) *refusal {
	f := new(insight.Findings)
	if _, refused := a.findings(r, f); refused != nil {
		return refused
	}
	return writeJSON(w, map[string][]insight.Advice{"advice": a.adviser().All(&f.Summary)})
}
