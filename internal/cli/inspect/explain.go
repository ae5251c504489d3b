// Package inspect tells a person what a configuration will do, without running a
// sidecar and without changing anything in Redis or an origin.
package inspect

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"heatsink/internal/config"
	"heatsink/internal/config/rules"
)

// Explain writes which rule applies to the key with this text, and what is done for it.
func Explain(out io.Writer, cfg *config.Config, text string) error {
	set := cfg.Rules
	key := set.KeyOf(text)
	number := set.Number([]byte(key))
	p := set.Rule(number)

	e := explanation{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
	e.line("key", "%q", text)
	if key != text {
		e.line("in Redis", "%q", key)
	}
	if number == set.Len() {
		e.line("rule", "none matches, so the defaults apply")
	} else {
		e.line("rule", "%d, %q", number+1, p.Match)
	}
	e.nearMisses(set, number, key)
	if cfg.Observe {
		e.line("mode", "observe: of what follows, only detection, load and persist are done")
	}
	e.line("hot", "from %d accesses in %v, and for %v after that", p.Threshold, p.Window, p.Hold)
	e.readsAndWrites(p)
	e.expiry(p)
	if p.UsesOrigin() && e.binding(p, key) {
		e.load(p, key)
		e.persist(p, key)
	}
	return e.Flush()
}

type explanation struct{ *tabwriter.Writer }

func (e explanation) line(topic, format string, args ...any) {
	fmt.Fprintf(e, "%s\t%s\n", topic, printable(fmt.Sprintf(format, args...)))
}

func (e explanation) when(applies bool, topic, format string, args ...any) {
	if applies {
		e.line(topic, format, args...)
	}
}

func (e explanation) readsAndWrites(p *rules.Policy) {
	switch {
	case !p.Cache:
		e.line("cache", "never; every read asks Redis")
	case p.Invalidate:
		e.line("cache", "while hot, for up to %v or until a write", p.MaxAge)
	default:
		e.line("cache", "while hot, for up to %v, even after a write", p.MaxAge)
	}
	e.when(p.Merge && !p.Approximate, "merge", "while hot, concurrent commands are sent as one where no reply changes")
	e.when(p.Approximate, "merge", "while hot, concurrent commands are sent as one; replies to PFADD, SADD, ZINCRBY and INCRBYFLOAT are estimates")
	e.when(p.Linger > 0, "linger", "while hot, a write waits up to %v for others to merge with", p.Linger)
	e.when(!p.Merge, "merge", "never")
	e.when(p.ReadFromReplica, "read_from", "a replica, which may lag behind the client's own writes")
	e.when(p.StaleOnError > 0, "stale_on_error", "while Redis is down, the last reply is given for %v more", p.StaleOnError)
	e.when(p.RateLimit > 0, "rate_limit", "%d commands a second reach Redis from each sidecar; the rest get -THROTTLED", p.RateLimit)
	e.when(p.Split > 0, "split", "while hot and that pays, increments go to %d sub-keys, and their replies are estimates", p.Split)
	e.when(p.Stock > 0, "stock", "while hot and that pays, HEATSINK.TAKE sells from %d buckets", p.Stock)
	e.when(p.TakeScript != "", "take_script", "script %s is run as HEATSINK.TAKE, once it has been seen to do just that", p.TakeScript)
}

func (e explanation) expiry(p *rules.Policy) {
	switch r := p.Refresh; {
	case r.Mode == rules.Extend && r.Limit > 0:
		e.line("refresh", "extend: while hot, %v before expiry the TTL is renewed to %v, by up to %v in all", r.Before, r.TTL, r.Limit)
	case r.Mode == rules.Extend:
		e.line("refresh", "extend: while hot, %v before expiry the TTL is renewed to %v, without end", r.Before, r.TTL)
	case r.Mode == rules.EarlyMiss:
		e.line("refresh", "early-miss: while hot, %v before expiry one caller is told nil", r.Before)
	case r.Mode == rules.Reload:
		e.line("refresh", "reload: while hot, it is loaded again %v before expiry", r.Before)
	}
	e.when(p.Lease > 0, "lease", "while hot and missing, one caller gets nil and the others wait up to %v for its write", p.Lease)
	e.when(p.Jitter > 0, "jitter", "TTLs that clients set are lengthened by up to %.4g%%", 100*p.Jitter)
}

// nearMisses names the earlier rules that only a capture's type keeps key from.
func (e explanation) nearMisses(set *rules.Set, number int, key string) {
	for i := range number {
		if p := set.Rule(i); p.UsesOrigin() {
			untyped, _ := rules.NewPattern(p.UntypedMatch(), p.Codec) // it compiled with its types
			_, near := untyped.Captures(key)
			e.when(near, "", "rule %d, %q, does not match: the key does not fit a capture's type", i+1, p.Match)
		}
	}
}

// binding reports whether the key is loaded and persisted, in its rule's database.
func (e explanation) binding(p *rules.Policy, key string) bool {
	if err := p.CheckKey(p.DB, []byte(key)); err != nil {
		e.line("refused", "nothing is loaded or written, and commands but DEL and UNLINK get an error: %v", err)
		return false
	}
	e.when(p.DBGiven, "db", "what follows is done in database %d; in the others it is an ordinary key", p.DB)
	e.when(!p.DBGiven && p.Persist != nil, "db", "what follows is done in database %d; in the others the key is refused", p.DB)
	e.when(p.CodecGiven, "key_codec", "%v; the key is refused in another spelling", p.Codec)
	e.when(p.HasFields(), "field_codec", "%v, so a field called name is %#q in Redis", p.FieldCodec, p.FieldCodec.Field("name"))
	return true
}

func (e explanation) load(p *rules.Policy, key string) {
	l := p.Load
	if l == nil {
		return
	}
	e.line("load", "when missing, as %s from %s", l.As, question(l.Source))
	e.when(len(l.Args) > 0, "", "with %s", bindings(p.Pattern, key, l.Args))
	e.when(l.Path != "" && len(p.Pattern.Names()) > 0, "", "with %s", bindings(p.Pattern, key, captures(p.Pattern)))
	e.when(l.TTL > 0, "", "and kept for %v", l.TTL)
	e.when(l.MissOnError, "on_error", "if the origin fails, a read gets nil")
	e.when(!l.MissOnError, "on_error", "if the origin fails, a read gets an error")
	e.when(l.AbsentTTL > 0, "absent_ttl", "that the origin lacks it is remembered for %v", l.AbsentTTL)
	if p.AbsentReply != nil {
		e.line("absent_reply", "if the origin lacks it, a read gets %q", *p.AbsentReply)
	}
	if k := p.Known; k != nil {
		e.line("known", "loaded only if listed, every %v, by %s", k.Every, question(k.Source))
	}
	if w := p.Prewarm; w != nil {
		e.when(w.Top > 0, "prewarm", "loaded ahead of its traffic if among the %d most read keys of late", w.Top)
		e.when(w.HasList(), "prewarm", "loaded ahead of its traffic if listed by %s", question(w.Source))
	}
}

func (e explanation) persist(p *rules.Policy, key string) {
	if w := p.Persist; w != nil {
		e.line("persist", "every %v, if changed, to %s", w.Every, question(w.Source))
		e.line("", "with %s", bindings(p.Pattern, key, w.Args))
		e.when(w.Overwrite, "overwrite", "what Redis has replaces the row's value, whatever that is")
	}
}

func question(s rules.Source) string {
	return s.Origin + ": " + strings.Join(strings.Fields(s.Query+s.Path), " ")
}

func captures(pattern *rules.Pattern) (args []rules.Arg) {
	for _, name := range pattern.Names() {
		args = append(args, rules.Arg{Kind: rules.ArgCapture, Name: name})
	}
	return args
}

func bindings(pattern *rules.Pattern, key string, args []rules.Arg) string {
	words := pattern.Bind(key, args)
	for i, arg := range args {
		switch arg.Kind {
		case rules.ArgCapture:
			words[i] = fmt.Sprintf("%s = %q", arg.Name, words[i])
		case rules.ArgKey:
			words[i] = fmt.Sprintf("key = %q", words[i])
		case rules.ArgField:
			words[i] = "its field " + arg.Name
		default:
			words[i] = "its " + string(arg.Kind)
		}
		if arg.Delta {
			words[i] = "the change in " + words[i]
		}
	}
	return strings.Join(words, ", ")
}

// printable makes text from a file or a server harmless in a terminal.
func printable(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
