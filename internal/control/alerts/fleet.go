package alerts

import (
	"context"
	"hash/maphash"
	"slices"
	"time"

	"go.uber.org/zap"

	"heatsink/pusher"
)

// maxClosed bounds the ends that wait to be passed on to the fleet. The oldest go, and
// the fleet may then end those incidents again.
const maxClosed = 256

// share gives the fleet the sidecar's rates, and follows what it decides. It reports
// whether that worked. With nothing to say or to watch, it sends nothing.
func (w *Watcher) share(ctx context.Context, rates []Rate, leaving bool) bool {
	if len(rates)+len(w.open)+len(w.closed) == 0 && !w.cfg.Fleet.AnyOpen() {
		return true
	}
	report := pusher.AlertReport{
		AlertPolicy: pusher.AlertPolicy{Threshold: w.cfg.Threshold, Lasting: lasting, Calm: calm, MaxOpen: maxOpen},
		Rates:       rates, NewID: w.newID, Closed: w.closed, Leaving: leaving,
	}
	for _, o := range w.open {
		report.Known = append(report.Known, o.Incident)
	}
	listed, err := w.cfg.Fleet.Report(ctx, report)
	if err != nil {
		w.cfg.Log.Debug("alerts go by this sidecar's own counts", zap.Error(err))
		return false
	}
	w.closed, w.seed = nil, maphash.MakeSeed()
	w.follow(listed)
	return true
}

// follow replaces the sidecar's copies with the fleet's list, and tells what falls to it.
func (w *Watcher) follow(listed []pusher.Incident) {
	slices.SortStableFunc(listed, func(a, b pusher.Incident) int { return b.Rate - a.Rate })
	var open []*incident
	for _, o := range listed {
		var ownPeak int
		if i := slices.IndexFunc(w.open, func(known *incident) bool { return known.ID == o.ID }); i >= 0 {
			o.Began, ownPeak = w.open[i].Began, w.open[i].ownPeak
			w.open = slices.Delete(w.open, i, i+1)
		} else if o.Sender == w.cfg.Sidecar {
			start := o
			start.Ended = ""
			w.tell(start)
		}
		if o.Ended != "" {
			w.tell(o)
		} else {
			open = append(open, &incident{o, time.Now(), ownPeak})
		}
	}
	// Of the rest, another sidecar has ended the shared ones. The others began here while
	// out of touch, and the fleet has another incident for their key, or no room.
	w.open = slices.Concat(open, slices.DeleteFunc(w.open, func(o *incident) bool { return o.Shared }))
}

// leave hands the open incidents to the rest of the fleet, or else ends them.
func (w *Watcher) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, w.cfg.StopTime/2) // the rest is the webhook's
	defer cancel()
	inTouch := w.cfg.Fleet != nil && w.share(ctx, nil, true)
	for _, o := range w.open {
		if inTouch && o.Shared {
			w.cfg.Log.Info("an open alert is left to the other sidecars", zap.String("incident", o.ID))
		} else {
			w.end(o, pusher.Stopped)
		}
	}
	w.opened.Store(0)
}
