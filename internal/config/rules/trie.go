package rules

import "slices"

// trie finds rules by literal text, one byte to a level. A node's children sit
// in a slice that spans their byte values, so a step costs the same however
// many there are.
type trie struct {
	low      byte    // the byte that leads to children[0]
	children []*trie // nil in the gaps
	rules    []int   // the rules whose text ends here, ascending
}

// child returns the node that key[i] leads to, or nil if there is none or i is
// outside key.
func (t *trie) child(key []byte, i int) *trie {
	if i < 0 || i >= len(key) {
		return nil
	}
	if at := int(key[i] - t.low); at < len(t.children) {
		return t.children[at]
	}
	return nil
}

// add files a rule under text. Rules must be added in ascending order.
func (t *trie) add(text []byte, rule int) {
	for _, b := range text {
		t.span(b)
		if t.children[b-t.low] == nil {
			t.children[b-t.low] = &trie{}
		}
		t = t.children[b-t.low]
	}
	t.rules = append(t.rules, rule)
}

// span widens children until it has a place for b.
func (t *trie) span(b byte) {
	if len(t.children) == 0 {
		t.low = b
	}
	if b < t.low {
		t.children = append(make([]*trie, t.low-b), t.children...)
		t.low = b
	}
	for len(t.children) <= int(b-t.low) {
		t.children = append(t.children, nil)
	}
}

func backwards(s string) []byte {
	b := []byte(s)
	slices.Reverse(b)
	return b
}
