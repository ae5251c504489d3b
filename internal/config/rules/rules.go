// Package rules maps a key to its policy: that of the first rule whose pattern
// matches the key, or else the default.
//
// A Set's policies never change, so any goroutine may use it without a lock,
// and a reload swaps in a new one. The request path calls Set.For on every key
// of every command, so For allocates nothing and tries only the rules that
// could match.
package rules

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"sync/atomic"
)

// Set is an ordered list of rules and the policy of keys that match none.
type Set struct {
	defaults Policy
	rules    []rule

	servesStale   bool // some policy has StaleOnError
	readsReplicas bool // some policy has ReadFromReplica
	decodes       bool // some rule does

	// Each rule is in one of these, under the literal text that its pattern
	// starts or ends with. Suffixes are spelled backwards.
	byPrefix, bySuffix trie

	overrides *overrides      // nil for none
	matches   []atomic.Uint64 // of each rule and then the default; see Tally
}

type rule struct {
	policy Policy
	glob   glob

	// decodes makes the rule match the text of a Java key, and not its bytes. A rule
	// that says plain does too, so that a key in the other spelling can be refused.
	decodes bool
}

// NewSet compiles rules, which are complete: they inherit nothing from defaults.
func NewSet(defaults Policy, rules []Policy) (*Set, error) {
	defaults.Match = ""
	s := &Set{defaults: defaults, rules: make([]rule, len(rules)), readsReplicas: defaults.ReadFromReplica}
	for i, p := range rules {
		g, err := compile(p.Match)
		if err != nil {
			return nil, fmt.Errorf("rule %d: %w", i+1, err)
		}
		p.featured = p.asksForFeatures()
		s.rules[i] = rule{policy: p, glob: g, decodes: defaults.Codec == Java || p.Codec == Java || p.CodecGiven}
		s.decodes = s.decodes || s.rules[i].decodes
		s.servesStale = s.servesStale || p.StaleOnError > 0
		s.readsReplicas = s.readsReplicas || p.ReadFromReplica
	}
	s.index()
	s.matches = make([]atomic.Uint64, len(rules)+1)
	return s, nil
}

// index files each rule under the end of its pattern that fewer rules share,
// so that neither "user:*:a", "user:*:b", ... nor "a:*:lock", "b:*:lock", ...
// pile up in one node.
func (s *Set) index() {
	prefixes, suffixes := map[string]int{}, map[string]int{}
	for _, r := range s.rules {
		prefixes[r.glob.prefix]++
		suffixes[r.glob.suffix]++
	}
	for i, r := range s.rules {
		prefix, suffix := r.glob.prefix, r.glob.suffix
		if suffix != "" && (prefix == "" || suffixes[suffix] < prefixes[prefix]) {
			s.bySuffix.add(backwards(suffix), i)
		} else {
			s.byPrefix.add([]byte(prefix), i)
		}
	}
}

// Len returns the number of rules, not counting the default.
func (s *Set) Len() int { return len(s.rules) }

// Any reports whether some rule's policy satisfies f.
func (s *Set) Any(f func(*Policy) bool) bool {
	for i := range s.rules {
		if f(&s.rules[i].policy) {
			return true
		}
	}
	return false
}

// ServesStale reports whether any policy has StaleOnError.
func (s *Set) ServesStale() bool { return s.servesStale }

// ReadsReplicas reports whether any policy has ReadFromReplica.
func (s *Set) ReadsReplicas() bool { return s.readsReplicas }

// For returns the policy of key, which is borrowed for the call. The result is
// never nil and is shared: callers must not change it.
func (s *Set) For(key []byte) *Policy {
	if len(s.rules) == 0 && s.overrides == nil {
		return &s.defaults // inlined into the caller
	}
	return s.search(key)
}

func (s *Set) search(key []byte) *Policy {
	if s.overrides == nil {
		return s.Rule(s.Number(key))
	}
	p, _ := s.overridden(s.Number(key), key)
	return p
}

// Codec returns how keys and their text differ, unless a rule says otherwise.
func (s *Set) Codec() Codec { return s.defaults.Codec }

// KeyOf returns the key that a person means by text: as its rule spells it.
func (s *Set) KeyOf(text string) string {
	if p := s.Rule(s.Number([]byte(text))); p.CodecGiven {
		return p.Codec.Key(text)
	}
	return s.Codec().Key(text)
}

// Number returns the number of key's rule, or Len if it has none.
func (s *Set) Number(key []byte) int {
	if !s.decodes || !isJava(key) {
		return s.earliest(len(s.rules), key, anyRule)
	}
	first := s.earliest(len(s.rules), javaText(key), decodingRules)
	return s.earliest(first, key, otherRules)
}

// audience is the rules that a form of a key is shown to.
type audience uint8

const (
	anyRule audience = iota
	decodingRules
	otherRules
)

func (a audience) has(r *rule) bool { return a == anyRule || r.decodes == (a == decodingRules) }

// earliest returns the first rule that comes before rule number first and matches
// key, or first if there is none. It follows key down both tries. Every rule that
// can match it is on one of the two paths, but not in order, so both are walked to
// their end.
func (s *Set) earliest(first int, key []byte, among audience) int {
	for t, i := &s.byPrefix, 0; t != nil; t, i = t.child(key, i), i+1 {
		first = s.earlier(first, t.rules, key, among)
	}
	for t, i := &s.bySuffix, len(key)-1; t != nil; t, i = t.child(key, i), i-1 {
		first = s.earlier(first, t.rules, key, among)
	}
	return first
}

// earlier is earliest for the candidates of one node.
func (s *Set) earlier(first int, candidates []int, key []byte, among audience) int {
	for _, i := range candidates {
		if r := &s.rules[i]; i < first && among.has(r) && r.glob.matches(key) {
			return i
		}
	}
	return first
}

// Rule returns rule number i as it was written, or the default for Len.
func (s *Set) Rule(i int) *Policy {
	if i == len(s.rules) {
		return &s.defaults
	}
	return &s.rules[i].policy
}

// Digest is short text that differs between Sets whose rules or defaults do.
// Overrides play no part.
func (s *Set) Digest() string {
	sum := sha256.New()
	for i := range len(s.rules) + 1 {
		_ = json.NewEncoder(sum).Encode(s.Rule(i)) // a Policy is plain data
	}
	return hex.EncodeToString(sum.Sum(nil)[:6])
}

// Filter returns the rules that satisfy f, in order.
func (s *Set) Filter(f func(*Policy) bool) []*Policy {
	var found []*Policy
	for i := range s.rules {
		if p := &s.rules[i].policy; f(p) {
			found = append(found, p)
		}
	}
	return found
}
