package demo

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"heatsink/internal/config"
	"heatsink/internal/control/admin"
)

// listedKeys is the most hot keys in one report.
const listedKeys = 6

// introduction says what runs where, and how to look at it. It shows no secret.
func introduction(cfg *config.Config, listen, adminAddr net.Addr) string {
	upstream := fmt.Sprintf("%s (embedded; it announces no changes, so the cache runs on max_age alone)", cfg.Upstream)
	if cfg.UpstreamGiven {
		upstream = fmt.Sprintf("%s (the demo writes only %s*, which expires within %.0f minutes)",
			cfg.Upstream, guestPrefix, keyTTL.Minutes())
	}
	curl, top := "curl", "heatsink top --admin "+adminAddr.String()
	if cfg.AdminToken != "" {
		curl += ` -H "Authorization: Bearer $TOKEN"`
		top += ` --admin-token "$TOKEN"`
	}
	return fmt.Sprintf(`heatsink demo: a made-up shop sends its Redis traffic through the sidecar.

  sidecar    %s
  dashboard  http://%s
  Redis      %s

Open the dashboard, or try these in another terminal. Ctrl-C stops the demo.

  %s GET %s
  %s http://%[2]s/api/v1/hotkeys

Load that is spread over cold keys, a big value, who reads a hot hash, and a key that needs a rule:

  %[7]s --families
  %[7]s --big
  %[7]s --key %[8]s
  %[7]s --key %[9]s
`, listen, adminAddr, upstream, redisCLI(cfg, listen), prefixFor(cfg)+bannerKey, curl,
		top, prefixFor(cfg)+settingsKey, prefixFor(cfg)+trendingKey)
}

func redisCLI(cfg *config.Config, listen net.Addr) string {
	up, line := cfg.Upstream, "redis-cli -s "+listen.String()
	if tcp, ok := listen.(*net.TCPAddr); ok {
		line = fmt.Sprintf("redis-cli -h %s -p %d", tcp.IP, tcp.Port)
	}
	if up.DB != 0 {
		line += fmt.Sprint(" -n ", up.DB)
	}
	if up.Username != "" {
		line += " --user " + up.Username
	}
	if up.Password != "" || cfg.UpstreamPasswordFile != "" {
		line += " --askpass"
	}
	return line
}

// report is one interval of the demo. Any client can name a key, so keys are
// printed quoted, and so is an error, which may repeat one.
type report struct {
	elapsed, interval time.Duration
	traffic           traffic
	crowd             string // the key that the flash crowd reads
	trouble           error
	keys              []admin.KeyReport
	story             *outcomes // nil without one
}

// outcomes is what the demo's rules have done since the start.
type outcomes struct {
	rebuilds, builders int64 // of the banner: times, and the shoppers that did it
	likes, persisted   int64
	trouble            error
}

func (o *outcomes) String() string {
	if o == nil {
		return ""
	}
	text := fmt.Sprintf("  banner: came up for expiry %s, and was rebuilt by %s in all\n",
		english.Plural(int(o.rebuilds), "time", ""), english.Plural(int(o.builders), "shopper", ""))
	if o.trouble != nil {
		return text + fmt.Sprintf("  likes: SQLite cannot be read: %+q\n", o.trouble)
	}
	return text + fmt.Sprintf("  likes: %s in Redis, %s in SQLite\n", humanize.Comma(o.likes), humanize.Comma(o.persisted))
}

func (r report) String() string {
	var text strings.Builder
	perSecond := func(n int64) string { return whole(float64(n) / r.interval.Seconds()) }
	fmt.Fprintf(&text, "\n[%s] %s commands/s in, %s/s on to Redis: %.0f%% kept off Redis (%s/s from the cache)\n",
		r.elapsed.Round(time.Second), perSecond(r.traffic.received), perSecond(r.traffic.reached()),
		r.traffic.percentKeptOff(), perSecond(r.traffic.hits))
	if r.trouble != nil {
		fmt.Fprintf(&text, "  the shop's commands are failing: %+q\n", r.trouble)
	}

	hot := busiestHot(r.keys)
	if len(hot) == 0 {
		return text.String() + "  no key is hot\n"
	}
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  HOT KEY\tREADS/S\tWRITES/S\tHIT RATIO\tACTION")
	for _, k := range hot[:min(len(hot), listedKeys)] {
		action := string(cmp.Or(k.Action, admin.ActionNone))
		if k.Key.Name == r.crowd {
			action += "  <- flash crowd"
		}
		fmt.Fprintf(table, "  %+.60q\t%7s\t%8s\t%8.1f%%\t%s\n",
			k.Key.Name, whole(k.ReadsPerSec), whole(k.WritesPerSec), 100*k.HitRatio, action)
	}
	_ = table.Flush() // a Builder takes everything
	if more := len(hot) - listedKeys; more > 0 {
		fmt.Fprintf(&text, "  and %d more\n", more)
	}
	return text.String() + r.story.String()
}

func busiestHot(keys []admin.KeyReport) []admin.KeyReport {
	hot := slices.DeleteFunc(slices.Clone(keys), func(k admin.KeyReport) bool { return !k.Hot })
	slices.SortFunc(hot, func(a, b admin.KeyReport) int {
		return cmp.Or(
			cmp.Compare(b.ReadsPerSec+b.WritesPerSec, a.ReadsPerSec+a.WritesPerSec),
			cmp.Compare(a.Key.Name, b.Key.Name))
	})
	return hot
}

func summary(t traffic) string {
	return fmt.Sprintf("\nStopped. Clients sent %s commands and Redis ran %s: %.0f%% kept off Redis.\n",
		humanize.Comma(t.received), humanize.Comma(t.reached()), t.percentKeptOff())
}

func whole(x float64) string { return humanize.Comma(int64(math.Round(x))) }
