package admin

import "net/http"

type modeJSON struct {
	Mode Mode `json:"mode"`
	warningJSON
}

func (a api) mode(w http.ResponseWriter, _ *http.Request) *refusal {
	return writeJSON(w, modeJSON{Mode: a.sidecar.Mode()})
}

func (a api) setMode(w http.ResponseWriter, r *http.Request) *refusal {
	var request modeJSON
	if refused := readJSON(r, &request); refused != nil {
		return refused
	}
	if request.Mode != ModeActive && request.Mode != ModeObserve {
		return badRequest("mode: want observe or active")
	}
	warning, refused := a.lasting(w, a.sidecar.SetMode(r.Context(), request.Mode), http.StatusServiceUnavailable)
	if refused != nil {
		return refused
	}
	return writeJSON(w, modeJSON{request.Mode, warning})
}
