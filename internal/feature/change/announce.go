package change

import (
	"slices"

	"heatsink/internal/feature"
	"heatsink/internal/redis/script"
)

// Some writes cannot have a guard in their own step: those that block or are streamed,
// and those of a user who may not touch the record. The sidecar then looks at the key just
// before and after, and tells the record what kind of command to expect.

// maxAnnouncing is how many keys of one command are looked at at a time.
const maxAnnouncing = 1024

// announcement is one such look. Equal ones that are waiting share a script.
type announcement struct {
	target
	step string
}

func (r *Recorder) serveAnnounced(call *feature.Call, targets []target) {
	if !call.Repeats {
		call.Await()
		r.announce("announce", targets)
	}
	call.After = append(call.After, func() {
		if len(targets) > maxAnnouncing {
			r.workers.Go(func() { r.announce("done", targets) })
			return
		}
		for _, t := range targets {
			r.announcements.Add(announcement{t, "done"}, struct{}{})
		}
	})
}

func (r *Recorder) runAnnounced(as script.Runner, w *write) {
	r.announce("announce", w.targets)
	w.replies, w.err = as.Do(w.commands...)
	r.announce("done", w.targets)
}

func (r *Recorder) announce(step string, targets []target) {
	for chunk := range slices.Chunk(targets, maxAnnouncing) {
		var waits []<-chan struct{}
		for _, t := range chunk {
			waits = append(waits, r.announcements.Add(announcement{t, step}, struct{}{}))
		}
		for _, done := range waits {
			<-done
		}
	}
}

// runAnnouncement may fail. The write-back then finds the change, and tells of the trouble.
func (r *Recorder) runAnnouncement(a announcement, _ []struct{}) {
	_, _ = a.Call(guardScript, a.step, string(a.kind)).Run(r.cfg.Own(a.DB))
}
