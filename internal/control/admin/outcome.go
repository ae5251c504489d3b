package admin

import (
	"errors"
	"net/http"
)

// ErrUnshared marks a change that holds at this sidecar, but that the rest of the
// fleet may not have been told of.
var ErrUnshared = errors.New("done at this sidecar only")

// ErrNoDatabase refuses a change in a database that Redis does not have.
var ErrNoDatabase = errors.New("db: Redis has no database")

// warningJSON is the part of a response that says how far a change falls short. A
// request may have it too, so that a response can be sent back.
type warningJSON struct {
	Warning string `json:"warning,omitempty"`
	// Temporary marks a warning that says only that the change ends with the process.
	Temporary bool `json:"temporary,omitempty"`
}

// lasting is outcome for a change that is meant to outlast the process.
func (a api) lasting(w http.ResponseWriter, err error, status int) (warningJSON, *refusal) {
	if err == nil {
		if why := a.sidecar.Temporary(); why != nil {
			return warningJSON{why.Error(), true}, nil
		}
	}
	return outcome(w, err, status)
}

// outcome sorts the error of a change. ErrUnshared makes the response a 202 with
// a warning, so the caller sets its other headers first. An error that is not
// the request's fault is refused with the given status.
func outcome(w http.ResponseWriter, err error, status int) (warningJSON, *refusal) {
	switch {
	case err == nil:
		return warningJSON{}, nil
	case errors.Is(err, ErrUnshared):
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusAccepted)
		return warningJSON{Warning: err.Error()}, nil
	case errors.Is(err, ErrNoDatabase):
		status = http.StatusBadRequest
	}
	return warningJSON{}, refuse(status, "%v", err)
}
