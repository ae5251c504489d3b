package admin

import (
	"net/http"

	"heatsink/internal/control/admin/dashboard"
)

func pageFile(w http.ResponseWriter, r *http.Request) *refusal {
	if !dashboard.Serve(w, r.URL.Path) {
		return refuse(http.StatusNotFound, "no such file")
	}
	return nil
}
