package analyze

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"heatsink/internal/cli/analyze/monitor"
	"heatsink/internal/cli/analyze/replay"
	"heatsink/internal/config"
	"heatsink/internal/control/advice"
	"heatsink/internal/control/insight"
)

// maxListed bounds the keys, families and big keys in a Report.
const maxListed = 100

// Report is the findings. No list is nil, and each is largest first.
type Report struct {
	Commands        int64     `json:"commands"`         // from clients
	ScriptCommands  int64     `json:"script_commands"`  // that scripts ran
	KeylessCommands int64     `json:"keyless_commands"` // of Commands
	ClockSteps      int64     `json:"clock_steps"`
	From            time.Time `json:"from,omitzero"`
	Seconds         float64   `json:"seconds"`
	StoppedEarly    string    `json:"stopped_early,omitempty"` // why

	// KeptOffRedis is (Cached + Merged - Added) / Commands. It is below 0 if heatsink would add more than it saves.
	KeptOffRedis float64 `json:"kept_off_redis"`
	Cached       int64   `json:"cached"`
	Merged       int64   `json:"merged"`
	Added        int64   `json:"added"`

	Keys     []insight.KeyReport    `json:"keys"`
	Families []insight.FamilyReport `json:"families"`
	Clients  []insight.ClientReport `json:"clients"`
	BigKeys  []insight.BigReport    `json:"big_keys"`
	Advice   []insight.Advice       `json:"advice"`

	Unreadable    monitor.Skipped `json:"unreadable"`
	CannotPredict []string        `json:"cannot_predict"`
}

// newReport finishes the replay.
func newReport(cfg *config.Config, played *replay.Replay, skipped monitor.Skipped) *Report {
	found := played.Finish()
	t, codec, adviser := played.Totals(), cfg.Rules.Codec(), advice.Adviser{Rules: cfg.Rules}
	from, length := played.Span()
	r := &Report{
		Commands: t.Commands, ScriptCommands: t.Scripted, KeylessCommands: t.Keyless, ClockSteps: t.ClockSteps, From: from, Seconds: insight.Round(length.Seconds()),
		KeptOffRedis: insight.Round(float64(t.Kept()) / float64(t.Commands)), Cached: t.Cached, Merged: t.Merged, Added: t.Added,
		Keys: []insight.KeyReport{}, Families: found.FamilyReports(maxListed), Clients: found.All.Clients(),
		BigKeys: found.BigReports(maxListed, codec), Advice: adviser.All(&found.Summary),
		Unreadable: skipped, CannotPredict: cannotPredict(t),
	}
	r.Unreadable.Lines = append([]int64{}, skipped.Lines...)
	if slices.ContainsFunc(r.Clients, func(c insight.ClientReport) bool { return c.Name == "heatsink-lane" }) {
		r.CannotPredict = append(r.CannotPredict, "The traffic before a sidecar. One is already in front of this Redis, so ask it with heatsink top.")
	}
	busiest := found.Busiest()
	for _, key := range busiest[:min(len(busiest), maxListed)] {
		k := found.KeyReport(key, found.Keys[key], codec)
		k.Advice = adviser.For(key, found.Keys[key], &found.Summary)
		r.Keys = append(r.Keys, k)
	}
	return r
}

// cannotPredict lists what no log shows, and then what is missing from this one.
func cannotPredict(t replay.Totals) []string {
	limits := []string{
		"Replies. A log has none, so their sizes are known only for strings that were set in it, and the cache is taken to have room.",
		"What came before the log: TTLs, client names, and states such as CLIENT TRACKING. Users are not told apart.",
		fmt.Sprintf("Timing. Merging is estimated from the timestamps, for a round trip of %s at most. Clients may send faster once they are relieved.", replay.RoundTrip),
		"Several sidecars. This is for one that gets all the traffic; each of many would see less of a key, and save less.",
	}
	for _, gap := range []struct {
		count int64
		text  string
	}{
		{t.Featured, "Rules that load, persist, split, sell stock, refresh, lease, add jitter or limit a rate. Only caching and merging are predicted for the commands on their keys"},
		{t.Unknown, "Commands that heatsink learns from Redis, such as those of modules. They count as sent to Redis, and their keys are not known"},
		{t.HandOvers, "Whether a lock was taken or a pop found something. Each is taken to have, which can make the prediction too low"},
		{t.OverSocket, "Which client of a Unix socket sent a command. They count as one, so merging and transactions may be misjudged"},
		{t.ClockSteps, "The time where the log's clock goes back, as in logs that were joined. What follows is taken to come next"},
	} {
		if gap.count > 0 {
			limits = append(limits, fmt.Sprintf("%s (%s in this log).", gap.text, humanize.Comma(gap.count)))
		}
	}
	return limits
}
