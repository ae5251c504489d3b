package alerts

import (
	"encoding/base64"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"heatsink/internal/config/rules"
	"heatsink/internal/redis/dbkey"
	"heatsink/pusher"
)

// maxShown is how many characters of a name the text shows.
const maxShown = 200

// Details is what a sidecar knows of a key beside its rate. What is nil is left out.
type Details struct {
	Command      *Command `json:"command,omitempty"`
	Client       *Client  `json:"client,omitempty"`
	KeptOffRedis *float64 `json:"kept_off_redis,omitempty"` // from 0 to 1
}

// Command is the command that a key gets most.
type Command struct {
	Name  string  `json:"name"`
	Share float64 `json:"share,omitempty"` // from 0 to 1
}

// Client is the client that uses a key most. Any of its fields may be unknown.
type Client struct {
	Name    string  `json:"name,omitempty"`
	Address string  `json:"address,omitempty"`
	User    string  `json:"user,omitempty"`
	Share   float64 `json:"share,omitempty"` // from 0 to 1
}

// message is the body of a webhook's request. It has no field to which chat servers give
// a meaning, such as channel, username or type, except for text.
type message struct {
	Text     string `json:"text"`
	Status   string `json:"status"`
	Incident string `json:"incident"`

	Key      *string `json:"key,omitempty"` // the empty string is a key too
	Base64   string  `json:"key_base64,omitempty"`
	DB       *int    `json:"db,omitempty"`
	MoreKeys int     `json:"more_keys,omitempty"`

	Threshold int       `json:"threshold"`
	Rate      int       `json:"ops_per_sec,omitempty"`
	Peak      int       `json:"peak_ops_per_sec,omitempty"`
	StartedAt time.Time `json:"started_at"`
	Duration  *float64  `json:"duration_seconds,omitempty"`
	Reason    string    `json:"reason,omitempty"`
	Details

	Scope   string `json:"scope"`
	Fleet   string `json:"fleet,omitempty"`
	Sidecar string `json:"sidecar"`
	Host    string `json:"host"`

	facts    string     // Text without the key
	about    *dbkey.Key // nil for a crowd
	queuedAt time.Time
}

func (w *Watcher) newMessage(o pusher.Incident) message {
	m := message{
		Status: "started", Incident: o.ID, Threshold: o.Threshold, StartedAt: o.Began.UTC().Truncate(time.Millisecond),
		Scope: "local", Fleet: w.cfg.FleetName, Sidecar: w.cfg.Sidecar, Host: w.cfg.Host,
	}
	where := "at " + quote(w.cfg.Host)
	if o.Shared {
		m.Scope, where = "fleet", "in fleet "+quote(w.cfg.FleetName)
	}
	if o.Ended != "" {
		m.Status, m.Reason, m.Duration = "ended", string(o.Ended), new(o.Lasted.Round(time.Millisecond).Seconds())
	}

	subject := "More hot keys"
	if o.Crowd {
		m.MoreKeys = o.Peak
	} else {
		m.about = &o.Key
		w.describeKey(&m, o)
		if subject = "Hot key " + quote(*m.Key); o.Key.DB != 0 {
			subject += fmt.Sprint(" in database ", o.Key.DB)
		}
	}
	m.facts = summary(o, where) + m.sentences() + " Incident " + o.ID + "."
	m.Text = subject + ": " + m.facts
	return m
}

func (w *Watcher) describeKey(m *message, o pusher.Incident) {
	codec := w.cfg.Codec()
	m.Key, m.DB = new(codec.TextOf(o.Key.Name)), new(o.Key.DB)
	if !utf8.ValidString(o.Key.Name) || codec != rules.Plain {
		m.Base64 = base64.StdEncoding.EncodeToString([]byte(o.Key.Name))
	}
	if o.Ended == "" {
		m.Rate = o.Rate
	} else {
		m.Peak = o.Peak
	}
	if w.cfg.Details != nil {
		m.Details = w.cfg.Details(o.Key)
	}
}

func summary(o pusher.Incident, where string) string {
	threshold, lasted := humanize.Comma(int64(o.Threshold)), max(o.Lasted.Round(time.Second), time.Second)
	peak := humanize.Comma(int64(o.Peak)) + " accesses a second"
	if o.Crowd {
		peak = english.Plural(o.Peak, "more key", "")
	}
	switch {
	case o.Ended == pusher.Stopped:
		return fmt.Sprintf("no longer watched %s after %v, since heatsink is stopping. The peak was %s.", where, lasted, peak)
	case o.Ended != "":
		return fmt.Sprintf("ended %s after %v. The peak was %s.", where, lasted, peak)
	case o.Crowd:
		return fmt.Sprintf("at least %s over the threshold of %s accesses a second %s, beside the %d with alerts of their own.", peak, threshold, where, maxOpen)
	}
	return fmt.Sprintf("%s accesses a second %s; the threshold is %s.", humanize.Comma(int64(o.Rate)), where, threshold)
}

// sentences returns one for each detail, with a space before it.
func (d Details) sentences() (text string) {
	if c := d.Command; c != nil {
		text += " Main command: " + quote(c.Name) + shareText(c.Share) + "."
	}
	if c := d.Client; c != nil {
		var parts []string
		for _, part := range [][2]string{{"", c.Name}, {"at ", c.Address}, {"as user ", c.User}} {
			if part[1] != "" {
				parts = append(parts, part[0]+quote(part[1]))
			}
		}
		if len(parts) > 0 {
			text += " Main client: " + strings.Join(parts, " ") + shareText(c.Share) + "."
		}
	}
	if d.KeptOffRedis != nil {
		text += fmt.Sprintf(" Kept off Redis: %.0f%%.", 100**d.KeptOffRedis)
	}
	return text
}

func shareText(share float64) string {
	if share == 0 {
		return ""
	}
	return fmt.Sprintf(" (%.0f%%)", 100*share)
}

// quote makes any bytes one line of plain text, in a chat and in a terminal. The backticks
// keep Markdown off. What could close them, mention people or control a terminal is written
// as \xNN, since chat servers do not agree on any escape of their own.
func quote(name string) string {
	if name == "" {
		return `""`
	}
	var b strings.Builder
	for shown := 0; name != "" && shown < maxShown; shown++ {
		r, size := utf8.DecodeRuneInString(name)
		if r == utf8.RuneError || !unicode.IsPrint(r) || strings.ContainsRune("`<>&@\\", r) {
			for _, c := range []byte(name[:size]) {
				fmt.Fprintf(&b, `\x%02x`, c)
			}
		} else {
			b.WriteRune(r)
		}
		name = name[size:]
	}
	if name != "" {
		return "`" + b.String() + "`…"
	}
	return "`" + b.String() + "`"
}
