// Package advice says why a key is not relieved, and which rule would help, from what was
// measured. It only decides: it does no I/O and keeps no state.
package advice

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"heatsink/detector"
	"heatsink/internal/config/rules"
	"heatsink/internal/control/insight"
	"heatsink/internal/redis/dbkey"
)

const (
	// relieved is the share kept off Redis from which a key needs no advice.
	relieved = 0.5
	// A key needs advice from so many accesses or bytes in a second, or from a value of bulky bytes.
	busyOps   = 100
	busyBytes = 1 << 20
	bulky     = 1 << 20

	// maxListed bounds the keys that All advises on. It takes one of each family.
	maxListed = 10
)

// Adviser gives advice for a sidecar that has these rules.
type Adviser struct {
	Rules     *rules.Set
	Observing bool
}

// subject is a key that is being advised on.
type subject struct {
	Adviser
	*insight.Key
	key    dbkey.Key
	policy *rules.Policy
}

// All returns the advice that matters most, first for the keys that Redis got most of.
func (a Adviser) All(s *insight.Summary) []insight.Advice {
	list := []insight.Advice{}
	for _, pattern := range slices.Sorted(maps.Keys(s.Families)) {
		if s.Families[pattern].Java && len(list) == 0 {
			list = append(list, java(fmt.Sprintf("Keys such as %s are", pattern)))
		}
	}
	keys, advised := s.Busiest(), map[string]bool{}
	sent := func(key dbkey.Key) float64 { return s.Keys[key].Total.Accesses - s.Keys[key].Total.Kept }
	slices.SortStableFunc(keys, func(x, y dbkey.Key) int { return cmp.Compare(sent(y), sent(x)) })
	for _, key := range keys {
		if k := s.Keys[key]; !advised[k.Family] && len(advised) < maxListed {
			for _, advice := range a.about(key, k, s.Big[key]) {
				advice.Name, advised[k.Family] = new(insight.NameOf(key, a.Rules.Codec())), true
				list = append(list, advice)
			}
		}
	}
	return list
}

// For returns the advice for one key, whose traffic is k, and which is in s.
func (a Adviser) For(key dbkey.Key, k *insight.Key, s *insight.Summary) []insight.Advice {
	list := a.about(key, k, s.Big[key])
	if f := s.Families[k.Family]; f != nil && f.Java && rules.Java.TextOf(key.Name) != key.Name {
		list = append(list, java("This key is"))
	}
	return list
}

func (a Adviser) about(key dbkey.Key, k *insight.Key, big *insight.Big) []insight.Advice {
	list, s := []insight.Advice{}, subject{a, k, key, a.Rules.For([]byte(key.Name))}
	if busy := k.Peak.Accesses >= min(busyOps, s.policy.HotRate()) || k.Peak.Bytes >= busyBytes && k.Peak.Accesses > 2; busy && k.Total.KeptShare() < relieved {
		list = append(list, s.relief())
	}
	if big != nil && big.Bytes >= bulky {
		list = append(list, insight.Advice{Text: fmt.Sprintf("One %s moved %s, and Redis serves nobody else while it copies that. "+
			"No rule makes it smaller: split the value, compress it, or ask for only the part that is needed.",
			insight.CommandName(big.Command), humanize.IBytes(uint64(big.Bytes)))})
	}
	return list
}

func java(these string) insight.Advice {
	return insight.Advice{Text: these + " serialized by Java, so no rule can match the text. Start heatsink with --key-codec java, " +
		"or give a rule key_codec: java. That changes nothing in Redis."}
}

// rule returns advice to set fields, each a line of YAML. The rule is for this key alone, since what it gives up may
// not suit its family. A key whose rule has features keeps that rule, or a second one would take them away.
func (s subject) rule(why, helps, givesUp string, fields ...string) insight.Advice {
	text := rules.Java.TextOf(s.key.Name)
	match, where := insight.Literal(text), "Add this rule"
	switch {
	case s.policy.HasFeatures():
		match, where = s.policy.Match, "Put this in the key's rule, where it applies to all of that rule's keys,"
	case s.policy.Match != "":
		where = fmt.Sprintf("Add this rule above the one for %s, with that one's other fields,", s.policy.Match)
	}
	if text != s.key.Name && s.Rules.Codec() == rules.Plain && !s.policy.HasFeatures() {
		fields = append([]string{"key_codec: java"}, fields...)
	}
	return insight.Advice{
		Text: fmt.Sprintf("%s %s to %s. %s", why, where, helps, givesUp),
		Rule: fmt.Sprintf("- match: %q\n  %s\n", match, strings.Join(fields, "\n  ")),
	}
}

func (s subject) relief() insight.Advice {
	switch {
	case insight.IsCut(s.key):
		return insight.Advice{Text: fmt.Sprintf("Its name is longer than %d bytes, so it is counted, but never cached or merged. "+
			"No rule helps: have the application use a hash of the name.", detector.MaxKeyLen)}
	case s.key.Name == "":
		return insight.Advice{Text: "The key's name is empty, which is often a mistake in the application. No rule can name it alone."}
	case s.Observing:
		return insight.Advice{Text: "heatsink is in observe mode, so all of this key's load reaches Redis. To act on it, run heatsink mode active."}
	}
	spec, why := s.culprit()
	if s.Peak.Accesses < s.policy.HotRate() && s.Total.Kept <= 0 && mayBeRelieved(spec) {
		return s.rule(fmt.Sprintf("%s The key is not hot: it peaked at %.0f accesses a second, and its threshold is %d in %s.",
			why, s.Peak.Accesses, s.policy.Threshold, s.policy.Window),
			"treat it as hot", "Like any hot key, it can then miss a write made elsewhere until Redis has announced that.",
			fmt.Sprintf("threshold: %.0f", max(s.Peak.Accesses/4*s.policy.Window.Seconds(), 1)))
	}
	return s.forCommand(spec, why)
}
