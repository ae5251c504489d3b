package admin

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"heatsink/internal/config/rules"
)

// ErrChanged is what SetOverrides returns if the overrides are not those expected.
var ErrChanged = errors.New("the overrides have changed since they were read; GET them again")

type overrideJSON struct {
	Match     string `json:"match"`
	Threshold *int   `json:"threshold,omitempty"`
	Window    string `json:"window,omitempty"`
	Hold      string `json:"hold,omitempty"`
	Cache     *bool  `json:"cache,omitempty"`
	Merge     *bool  `json:"merge,omitempty"`
}

func overrideToJSON(o rules.Override) overrideJSON {
	j := overrideJSON{Match: o.Match}
	if o.Threshold > 0 {
		j.Threshold = &o.Threshold
	}
	if o.Window > 0 {
		j.Window = o.Window.String()
	}
	if o.Hold != nil {
		j.Hold = o.Hold.String()
	}
	if o.NoCache {
		j.Cache = new(false)
	}
	if o.NoMerge {
		j.Merge = new(false)
	}
	return j
}

func (j overrideJSON) toOverride() (o rules.Override, err error) {
	o.Match, o.NoCache, o.NoMerge = trimPattern(j.Match), j.Cache != nil, j.Merge != nil
	if o.NoCache && *j.Cache {
		return o, errors.New("cache: an override can only turn caching off")
	}
	if o.NoMerge && *j.Merge {
		return o, errors.New("merge: an override can only turn merging off")
	}
	if j.Threshold != nil {
		if o.Threshold = *j.Threshold; o.Threshold < 1 {
			return o, errors.New("threshold: want a whole number from 1")
		}
	}
	if j.Window != "" {
		if o.Window, err = time.ParseDuration(j.Window); err != nil || o.Window == 0 {
			return o, errors.New(`window: want a duration such as "2s"`)
		}
	}
	if j.Hold != "" {
		hold, err := time.ParseDuration(j.Hold)
		if o.Hold = &hold; err != nil {
			return o, errors.New(`hold: want a duration such as "1m"`)
		}
	}
	return o, nil
}

// trimPattern drops the blanks and invisible characters that typing or pasting leaves
// around a pattern, which would then match nothing. One after a backslash is meant.
func trimPattern(pattern string) string {
	unseen := func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }
	pattern = strings.TrimLeftFunc(pattern, unseen)
	trimmed := strings.TrimRightFunc(pattern, unseen)
	if backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`)); backslashes%2 == 1 {
		_, size := utf8.DecodeRuneInString(pattern[len(trimmed):])
		return pattern[:len(trimmed)+size]
	}
	return trimmed
}

type overridesJSON struct {
	Overrides []overrideJSON `json:"overrides"`
}

type changedOverridesJSON struct {
	overridesJSON
	warningJSON
}

func overridesToJSON(list []rules.Override) overridesJSON {
	j := overridesJSON{make([]overrideJSON, len(list))}
	for i, o := range list {
		j.Overrides[i] = overrideToJSON(o)
	}
	return j
}

// etag depends on the content alone, so it is the same at every sidecar of a fleet.
func etag(list []rules.Override) string {
	text, _ := json.Marshal(overridesToJSON(list)) // has nothing that can fail
	sum := sha256.Sum256(text)
	return fmt.Sprintf(`"%x"`, sum[:8])
}

func (a api) overrides(w http.ResponseWriter, _ *http.Request) *refusal {
	list := a.sidecar.Rules().Overrides()
	w.Header().Set("ETag", etag(list))
	return writeJSON(w, overridesToJSON(list))
}

func (a api) setOverrides(w http.ResponseWriter, r *http.Request) *refusal {
	var request changedOverridesJSON
	if refused := readJSON(r, &request); refused != nil {
		return refused
	}
	if request.Overrides == nil {
		return badRequest(`overrides: want a list; {"overrides": []} removes them all`)
	}
	list := make([]rules.Override, len(request.Overrides))
	for i, j := range request.Overrides {
		var err error
		if list[i], err = j.toOverride(); err != nil {
			return badRequest("override %d: %v", i+1, err)
		}
	}
	if err := rules.CheckOverrides(list); err != nil {
		return badRequest("%v", err)
	}

	err := a.sidecar.SetOverrides(r.Context(), list, func(old []rules.Override) bool { return ifMatch(r, etag(old)) })
	if errors.Is(err, ErrChanged) {
		return refuse(http.StatusPreconditionFailed, "%v", err)
	}
	if err == nil || errors.Is(err, ErrUnshared) {
		w.Header().Set("ETag", etag(list))
	}
	warning, refused := a.lasting(w, err, http.StatusServiceUnavailable)
	if refused != nil {
		return refused
	}
	return writeJSON(w, changedOverridesJSON{overridesToJSON(list), warning})
}

// ifMatch also takes a tag that has lost its quotes to a shell.
func ifMatch(r *http.Request, current string) bool {
	sent := r.Header.Values("If-Match")
	for tag := range strings.SplitSeq(strings.Join(sent, ","), ",") {
		if tag = strings.Trim(tag, ` "`); tag == "*" || tag == strings.Trim(current, `"`) {
			return true
		}
	}
	return sent == nil
}
